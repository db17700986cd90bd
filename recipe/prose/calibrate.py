"""Calibration on held-out groups, through the exported model and the same code that runs in use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from guardrail.calibration import Calibration, fit_temperature, softmax
from guardrail.models.folder import CalibratedModel
from guardrail.prose import custom, done, result, route
from guardrail.prose.assessment import Evidence
from guardrail.questions import Array
from guardrail.steps import DoneStep, ResultStep, RouteStep
from recipe.prose import outcomes, questions, routes
from recipe.prose.corpus import some

_DIGITS = 6
_CATALOGUE_ROWS = 60  # whose tools together make a catalogue of about 200


def calibrate(data: Path, prose: CalibratedModel) -> None:
    prose.calibrations.save(None, route.RENDERING, _route(data, prose))
    prose.calibrations.save(result.QUESTION, result.RENDERING, _result(data, prose))
    prose.calibrations.save(done.QUESTION, done.RENDERING, _done(data, prose))
    by_type: dict[str, list[tuple[Evidence, int]]] = {}
    for case in questions.held_out_cases(data, Random(0)):
        scored = custom.weigh(case.state, case.question, prose), case.question.answers.index(case.label)
        by_type.setdefault(custom.unseen_rendering(case.question), []).append(scored)
    for rendering, rows in by_type.items():
        prose.calibrations.save(None, rendering, Calibration(temperature=_temperature(rows)))


def _route(data: Path, prose: CalibratedModel) -> Calibration:
    """The temperature suits each request's own tools. The gaps come from large catalogues, which are harder."""
    cases = routes.cases(data, held_out=True)
    own = [_weigh(case, prose) for case in cases if len(case.right) <= 1]
    temperature = fit_temperature(lambda t: np.array([e.probabilities(t)[right or [-1]].sum() for e, right in own]))
    crowded = [_weigh(case, prose) for case in in_large_catalogues([case for case in cases if case.right])]
    gaps = [float(evidence.gaps()[right].max()) for evidence, right in crowded if evidence.readable]
    return Calibration(temperature=temperature, scores={"gaps": _rounded(gaps)})


def in_large_catalogues(cases: Sequence[routes.Case]) -> Iterator[routes.Case]:
    """Each case among the tools of many others."""
    shuffled = some(cases, len(cases), Random(0))
    for at in range(0, len(shuffled), _CATALOGUE_ROWS):
        group = shuffled[at : at + _CATALOGUE_ROWS]
        shared = {tool.name: tool for case in group for tool in case.right + case.wrong[:3]}
        for case in group:
            tools = shared | {tool.name: tool for tool in case.wrong}
            yield replace(case, wrong=[tool for name, tool in tools.items() if all(name != t.name for t in case.right)])


def _weigh(case: routes.Case, prose: CalibratedModel) -> tuple[route.RouteEvidence, list[int]]:
    step = RouteStep(request=case.request, tools=case.right + case.wrong)
    return route.weigh(step, prose), list(range(len(case.right)))


def _result(data: Path, prose: CalibratedModel) -> Calibration:
    rows = [
        (result.weigh(ResultStep.model_validate(row), prose), result.QUESTION.answers.index(row["label"]))
        for row in outcomes.rows(data, "result", held_out=True)
    ]
    temperature, chances = _readable_chances(rows)
    right, wrong = ([float(p.max()) for p, label in chances if (p.argmax() == label) == hit] for hit in (True, False))
    return Calibration(temperature=temperature, scores={"right": _rounded(right), "wrong": _rounded(wrong)})


def _done(data: Path, prose: CalibratedModel) -> Calibration:
    rows = [
        (done.weigh(DoneStep.model_validate(row), prose), done.QUESTION.answers.index(row["label"]))
        for row in outcomes.rows(data, "done", held_out=True)
    ]
    temperature = _temperature(rows)
    # A stop that was not readable is never sent back, whatever its score.
    good_stops = [
        float(softmax(evidence.scores, temperature)[done.UNFINISHED]) * evidence.readable
        for evidence, label in rows
        if label != done.UNFINISHED
    ]
    return Calibration(temperature=temperature, scores={"good_stops": _rounded(good_stops)})


def _readable_chances(rows: Sequence[tuple[Evidence, int]]) -> tuple[float, list[tuple[Array, int]]]:
    temperature = _temperature(rows)
    return temperature, [(softmax(e.scores, temperature), label) for e, label in rows if e.readable]


def _temperature(rows: Sequence[tuple[Evidence, int]]) -> float:
    return fit_temperature(lambda t: np.array([softmax(evidence.scores, t)[label] for evidence, label in rows]))


def _rounded(scores: Sequence[float]) -> list[float]:
    return sorted(round(score, _DIGITS) for score in scores)
