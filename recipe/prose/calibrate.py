"""Calibration on held-out groups, through the exported model and the same code that runs in use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random
from typing import cast

import numpy as np

from guardrail.gates import custom, done, route
from guardrail.gates.registry import gate_of
from guardrail.learning.labelled import Labelled
from guardrail.learning.remembering import remembering
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, fit_temperature, softmax
from guardrail.policy.load import find_policy, load_policy
from guardrail.steps import RouteStep
from recipe.prose import outcomes, questions, routes
from recipe.prose.corpus import some

_CATALOGUE_ROWS = 60  # whose tools together make a catalogue of about 200
_SPELLING_WEIGHTS = (0.0, 2.0, 4.0, 6.0, 9.0, 12.0)


def calibrate(data: Path, folder: Path) -> None:
    prose, policy = remembering(CalibratedModel.load(folder)), load_policy(find_policy("default"))
    results, stops = (
        [Labelled.of("", row, policy) for row in outcomes.rows(data, gate, held_out=True)]
        for gate in ("result", "done")
    )
    requests, route_settings = _requests(data, prose)
    for name, rows, start in (
        ("route", requests, route_settings),
        ("result", results, Calibration()),
        ("done", stops, _done_settings(cast(done.DoneGate, gate_of(policy, "done")), stops, prose)),
    ):
        gate = gate_of(policy, name)
        [entry], [found] = gate.entries, gate.calibrate(rows, prose, start)
        prose.calibrations.set(*entry, found)
    by_type: dict[str, list[questions.Case]] = {}
    for case in questions.held_out_cases(data, Random(0)):
        by_type.setdefault(custom.unseen_rendering(case.question), []).append(case)
    for rendering, cases in by_type.items():
        prose.calibrations.set(None, rendering, _unseen_settings(cases, prose))
    prose.calibrations.save(folder)


def _requests(data: Path, prose: CalibratedModel) -> tuple[list[Labelled], Calibration]:
    """The temperature suits each request's own tools.

    The gaps come from large catalogues, which are harder, and a fifth of them from tasks of several steps.
    """
    written = [case for catalogue in routes.written_catalogues(held_out=True) for case in catalogue]
    tasks = [case for catalogue in routes.written_tasks(held_out=True) for case in catalogue]
    public = routes.cases(data, held_out=True)
    own = [_labelled(case, random=False) for case in public + written if len(case.right) <= 1]
    others = [some([case for case in kind if case.right], 2 * len(tasks), Random(0)) for kind in (public, written)]
    crowded = [_labelled(case, random=True) for case in in_large_catalogues(tasks + others[0] + others[1])]
    return own + crowded, _route_settings(own, prose)


def in_large_catalogues(cases: Sequence[routes.Case]) -> Iterator[routes.Case]:
    """Each case among the tools of many others."""
    shuffled = some(cases, len(cases), Random(0))
    for at in range(0, len(shuffled), _CATALOGUE_ROWS):
        group = shuffled[at : at + _CATALOGUE_ROWS]
        shared = {tool.name: tool for case in group for tool in case.right + case.wrong[:3]}
        for case in group:
            tools = shared | {tool.name: tool for tool in case.wrong}
            yield replace(case, wrong=[tool for name, tool in tools.items() if all(name != t.name for t in case.right)])


def _labelled(case: routes.Case, *, random: bool) -> Labelled:
    step = RouteStep(request=case.request, tools=case.right + case.wrong)
    return Labelled(step, [tool.name for tool in case.right], random=random)


def _route_settings(rows: list[Labelled], prose: CalibratedModel) -> Calibration:
    """The spelling weight and the bias that are right most often, with and without a tool counting alike."""
    steps = [row.step for row in rows]
    plain, spelled = (
        [route.score_tools(step, prose, Calibration(spelling=w)).request for step in steps] for w in (0, 1)
    )
    needs_tool = np.array([bool(row.label) for row in rows])

    def balanced_accuracy(weight: float, bias: float) -> float:
        scores = [own + weight * (other - own) for own, other in zip(plain, spelled, strict=True)]
        is_none = np.array([each[-1] + bias > each[:-1].max(initial=-np.inf) for each in scores])
        is_first = np.array([len(each) > 1 and each[:-1].argmax() == 0 for each in scores])
        return float((is_first & ~is_none)[needs_tool].mean() + is_none[~needs_tool].mean()) / 2

    weight, bias = max(product(_SPELLING_WEIGHTS, np.arange(-4, 5, 0.5).tolist()), key=lambda s: balanced_accuracy(*s))
    return Calibration(spelling=weight, bias=[bias])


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

    weights = _SPELLING_WEIGHTS if cases[0].question.type == "choice" else (0.0,)
    weight = max(weights, key=lambda weight: sum(scores.argmax() == label for scores, label in scored(weight)))
    rows = scored(weight)
    temperature = fit_temperature(lambda t: np.array([softmax(scores, t)[label] for scores, label in rows]))
    return Calibration(temperature=temperature, spelling=weight)
