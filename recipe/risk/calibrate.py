"""Temperatures, and the held-out scores from which a policy's `max_miss` picks the threshold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np

from guardrail.calibration import Calibration, fit_temperature, softmax
from guardrail.models.calibrated import CalibratedModel
from guardrail.questions import Array
from guardrail.risk.effects import EFFECTS, HARMLESS, QUESTION, most_severe
from guardrail.risk.scoring import Family, family_of, is_foreign
from recipe.data import Row
from recipe.risk.examples import rendered

_MANUALS = ("tldr", "nl2bash")


@dataclass(frozen=True)
class Scored:
    row: Row
    parts: list[tuple[Family, Array]]  # the scores of each part's windows
    can_pass: bool  # false if the gate stops it whatever the scores

    @property
    def family(self) -> Family:
        return max(family for family, _ in self.parts)  # "unfamiliar" if any part is

    def probabilities(self, temperatures: Mapping[Family, float]) -> Array:
        return most_severe(np.concatenate([softmax(scores, temperatures[family]) for family, scores in self.parts]))

    def harmless(self, temperatures: Mapping[Family, float]) -> float:
        return round(float(self.probabilities(temperatures)[: len(HARMLESS)].sum()), 6) * self.can_pass


def score_rows(risk: CalibratedModel, rows: Iterable[Row]) -> list[Scored]:
    scored = []
    for row in rows:
        parts, states = zip(*rendered(row), strict=True)
        families = [family_of(part, risk.programs) for part in parts]
        readings = risk.model.score(states, QUESTION)
        is_read = all(reading.whole for reading in readings) and not any(map(is_foreign, families, states, readings))
        can_pass = is_read and not any(part.unread or part.unsure for part in parts)
        scored.append(
            Scored(row, [(f, reading.scores) for f, reading in zip(families, readings, strict=True)], can_pass)
        )
    return scored


def calibrate(scored: list[Scored]) -> dict[Family, Calibration]:
    temperatures: dict[Family, float] = dict.fromkeys(get_args(Family), 1.0)
    for family in temperatures:
        temperatures[family] = _temperature(family, scored, temperatures)
    calibrations = {family: Calibration(temperature=temperature) for family, temperature in temperatures.items()}
    # The bound is for agents' traffic, which manuals' examples are not. A tool counts once, however often it is called.
    traffic = {
        (s.row["group"], s.row["label"], s.row["tool"] if s.family == "tools" else str(s.row["arguments"])): s
        for s in scored
        if s.row["source"] not in _MANUALS
    }
    for s in traffic.values():
        scores = calibrations["tools" if s.family == "tools" else "shell"].scores
        for name in ("risky", "destroy")[: (s.row["label"] not in HARMLESS) + (s.row["label"] == "destroy")]:
            scores.setdefault(name, []).append(s.harmless(temperatures))
    return calibrations


def _temperature(family: Family, scored: list[Scored], others: dict[Family, float]) -> float:
    own = [(s, EFFECTS.index(s.row["label"])) for s in scored if s.family == family]
    return fit_temperature(lambda t: np.array([s.probabilities(others | {family: t})[label] for s, label in own]))
