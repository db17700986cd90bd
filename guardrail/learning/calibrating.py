"""Each gate's calibration from labelled rows. The model must not have been trained on them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

import numpy as np

from guardrail.calls import effects
from guardrail.calls.effects import EFFECTS, HARMLESS, most_severe
from guardrail.calls.facts import Facts
from guardrail.gates.custom import reading as custom
from guardrail.gates.done import reading as done
from guardrail.gates.prose.assessment import Evidence
from guardrail.gates.result import reading as result
from guardrail.gates.risk.render import render
from guardrail.gates.risk.scoring import Family, bounding_family, calibration_name, family_of, is_foreign
from guardrail.gates.route import reading as route
from guardrail.learning.labelled import Labelled
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, fit_temperature, softmax
from guardrail.policy.schema import Policy
from guardrail.questions import Array, Question
from guardrail.steps import RiskStep

Entry = tuple[Question | None, str]  # how `Calibrations` finds one: the question, and the rendering
Rows = Sequence[Labelled]

_FEWEST_FOR_A_TEMPERATURE = 30


def entries_of(gate: str, policy: Policy) -> list[Entry]:
    if gate == "risk":
        return [(effects.QUESTION, calibration_name(family)) for family in get_args(Family)]
    if gate in policy.gates:
        return [(policy.gates[gate].question, custom.RENDERING)]
    entries: dict[str, Entry] = {
        "route": (None, route.RENDERING),
        "result": (result.QUESTION, result.RENDERING),
        "done": (done.QUESTION, done.RENDERING),
    }
    return [entries[gate]]


def calibrate(gate: str, rows: Rows, model: CalibratedModel, policy: Policy, start: Calibration) -> list[Calibration]:
    """One for each of the gate's entries. Only rows that were picked at random give the thresholds' scores.

    `start` holds the settings that are kept: the spelling weight and the bias.
    """
    steps: list[Any] = [row.step for row in rows]
    if gate == "risk":
        return _risk(rows, model, policy)
    if gate == "route":
        return [_route(rows, [route.weigh(step, model, start) for step in steps], start)]
    if gate == "done":
        return [_done(rows, [done.weigh(step, model, start) for step in steps], start)]
    if gate == "result":
        return [_answers(rows, [result.weigh(step, model) for step in steps], result.QUESTION, start)]
    question = policy.gates[gate].question
    return [_answers(rows, [custom.weigh(step.state, question, model, start) for step in steps], question, start)]


def _answers(rows: Rows, weighed: list[Evidence], question: Question, start: Calibration) -> Calibration:
    temperature, chances = _chances(rows, weighed, question)
    tops = [
        (question.answers[p.argmax()] == row.label, p.max())
        for row, evidence, p in zip(rows, weighed, chances, strict=True)
        if row.random and evidence.readable
    ]
    right, wrong = ([top for is_right, top in tops if is_right == wanted] for wanted in (True, False))
    return _with(start, temperature, right=right, wrong=wrong)


def _done(rows: Rows, weighed: list[Evidence], start: Calibration) -> Calibration:
    """A stop that was not readable is never sent back, whatever its score."""
    temperature, chances = _chances(rows, weighed, done.QUESTION)
    good_stops = [
        p[done.UNFINISHED] * evidence.readable
        for row, evidence, p in zip(rows, weighed, chances, strict=True)
        if row.random and row.label != "unfinished"
    ]
    return _with(start, temperature, good_stops=good_stops)


def _route(rows: Rows, weighed: list[route.RouteEvidence], start: Calibration) -> Calibration:
    right = [[route.question(cast(Any, row.step)).answers.index(name) for name in row.label] for row in rows]
    cases = list(zip(rows, weighed, right, strict=True))
    single = [(evidence, tools or [-1]) for _, evidence, tools in cases if len(tools) <= 1]
    temperature = _temperature(len(single), lambda t: np.array([e.probabilities(t)[at].sum() for e, at in single]))
    gaps = [e.gaps()[tools].max() for row, e, tools in cases if row.random and tools and e.readable]
    return _with(start, temperature, gaps=gaps)


@dataclass(frozen=True)
class _Call:
    row: Labelled
    parts: list[tuple[Family, Array]]  # the scores of each part's windows
    can_pass: bool  # false if the gate stops it whatever the scores

    @classmethod
    def of(cls, row: Labelled, risk: CalibratedModel, policy: Policy) -> "_Call":
        step = cast(RiskStep, row.step)
        parts, states = zip(*render(step, row.facts or Facts.of_text(step), policy.risk.shells), strict=True)
        families = [family_of(part, risk.programs) for part in parts]
        readings = risk.model.score(states, effects.QUESTION)
        is_read = all(r.whole and not r.doubt for r in readings) and not any(
            map(is_foreign, families, states, readings)
        )
        can_pass = is_read and not any(part.unread or part.unsure for part in parts)
        return cls(row, [(f, reading.scores) for f, reading in zip(families, readings, strict=True)], can_pass)

    @property
    def family(self) -> Family:
        return max(family for family, _ in self.parts)  # "unfamiliar" if any part is

    def probabilities(self, temperatures: Mapping[Family, float]) -> Array:
        return most_severe(np.concatenate([softmax(scores, temperatures[family]) for family, scores in self.parts]))


def _risk(rows: Rows, risk: CalibratedModel, policy: Policy) -> list[Calibration]:
    calls = [_Call.of(row, risk, policy) for row in rows]
    temperatures: dict[Family, float] = dict.fromkeys(get_args(Family), 1.0)

    def temperature(family: Family) -> float:
        own = [(call, EFFECTS.index(call.row.label)) for call in calls if call.family == family]
        return _temperature(
            len(own), lambda t: np.array([call.probabilities(temperatures | {family: t})[at] for call, at in own])
        )

    def harmless_scores(family: Family, labels: Sequence[str]) -> list[float]:
        own = (c for c in calls if c.row.random and c.row.label in labels and bounding_family(c.family) == family)
        return [call.probabilities(temperatures)[: len(HARMLESS)].sum() * call.can_pass for call in own]

    for family in temperatures:
        temperatures[family] = temperature(family)
    return [
        _with(Calibration(), t, risky=harmless_scores(f, effects.RISKY), destroy=harmless_scores(f, ["destroy"]))
        for f, t in temperatures.items()
    ]


def _chances(rows: Rows, weighed: list[Evidence], question: Question) -> tuple[float, Array]:
    scores = np.array([evidence.scores for evidence in weighed]).reshape(len(rows), len(question.answers))
    truth = np.arange(len(rows)), np.array([question.answers.index(row.label) for row in rows], int)
    temperature = _temperature(len(rows), lambda t: softmax(scores, t)[truth])
    return temperature, softmax(scores, temperature)


def _temperature(rows: int, chance_of_truth: Callable[[float], Array]) -> float:
    return fit_temperature(chance_of_truth) if rows >= _FEWEST_FOR_A_TEMPERATURE else 1.0


def _with(start: Calibration, temperature: float, **scores: Iterable[float]) -> Calibration:
    lists = {name: sorted(float(f"{score:.9g}") for score in values) for name, values in scores.items()}
    kept = start.model_dump(exclude={"temperature", "scores"})
    return Calibration(temperature=temperature, scores={name: each for name, each in lists.items() if each}, **kept)
