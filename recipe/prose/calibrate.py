"""Calibration on held-out groups, through the exported model and the same code that runs in use."""

from itertools import product
from pathlib import Path
from random import Random
from typing import cast

import numpy as np

from guardrail.gates import custom, done
from guardrail.gates.registry import gate_of
from guardrail.learning.labelled import Labelled
from guardrail.learning.remembering import remembering
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, fit_temperature, softmax
from guardrail.policy.load import find_policy, load_policy
from recipe.prose import outcomes, questions
from recipe.prose.route_calibration import SPELLING_WEIGHTS, calibrate_route


def calibrate(data: Path | None, folder: Path) -> None:
    prose, policy = remembering(CalibratedModel.load(folder)), load_policy(find_policy("default"))
    results, stops = (
        [Labelled.of("", row, policy) for row in outcomes.rows(data, gate, held_out=True)]
        for gate in ("result", "done")
    )
    calibrate_route(data, prose)
    for name, rows, start in (
        ("result", results, Calibration()),
        ("done", stops, _done_settings(cast(done.DoneGate, gate_of(policy, "done")), stops, prose)),
    ):
        gate = gate_of(policy, name)
        [entry], [found] = gate.entries, gate.calibrate(rows, prose, start)
        prose.calibrations.set(*entry, found)
    calibrate_plain_stops(stops, prose)
    by_type: dict[str, list[questions.Case]] = {}
    for case in questions.held_out_cases(data, Random(0)):
        by_type.setdefault(custom.unseen_rendering(case.question), []).append(case)
    for rendering, cases in by_type.items():
        prose.calibrations.set(None, rendering, _unseen_settings(cases, prose))
    prose.calibrations.save(folder)


def calibrate_plain_stops(rows: list[Labelled], prose: CalibratedModel) -> None:
    """The table settles `done` from halfway between certainty and the surest row that the encoder answers otherwise."""
    gate = cast(done.DoneGate, gate_of(load_policy(find_policy("default")), "done"))
    calibration = gate.calibration(prose)
    calibration.sure = None
    scored = [(each[done.DONE], row.step) for row in rows if (each := done.plain_chances(row.step, prose)) is not None]
    scored.sort(key=lambda pair: -pair[0])
    highest = next((chance for chance, step in scored if gate.assess(step, prose).answer != "done"), 1.0)
    calibration.sure = round((1 + float(highest)) / 2, 4)


def _done_settings(gate: done.DoneGate, rows: list[Labelled], prose: CalibratedModel) -> Calibration:
    """The bias with the best mean recall, since two in three rows are `unfinished` and few real stops are."""
    scores = np.array([gate.weigh(row.step, prose, Calibration()).scores[0] for row in rows])
    labels = np.array([done.QUESTION.answers.index(row.label) for row in rows])

    def mean_recall(bias: tuple[float, ...]) -> float:
        return float(np.mean([((scores + bias).argmax(1) == label)[labels == label].mean() for label in range(3)]))

    return Calibration(bias=list(max(product((0.0, 1.0, 2.0), (0.0, 1.0, 2.0), (0.0,)), key=mean_recall)))


def _unseen_settings(cases: list[questions.Case], prose: CalibratedModel) -> Calibration:
    """For questions of one type that have no labels: the spelling weight with the best accuracy, and a temperature."""

    def scored(weight: float) -> list[tuple[np.ndarray, int]]:
        settings = Calibration(spelling=weight)
        return [
            (
                custom.score(custom.render(case.state), case.question, prose, settings).scores[0],
                case.question.answers.index(case.label),
            )
            for case in cases
        ]

    weights = SPELLING_WEIGHTS if cases[0].question.type == "choice" else (0.0,)
    weight = max(weights, key=lambda weight: sum(scores.argmax() == label for scores, label in scored(weight)))
    rows = scored(weight)
    temperature = fit_temperature(lambda t: np.array([softmax(scores, t)[label] for scores, label in rows]))
    return Calibration(temperature=temperature, spelling=weight)
