"""Temperatures, and the held-out scores from which a policy's `max_miss` picks the threshold."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from guardrail.calibration import Calibration, fit_temperature, softmax
from guardrail.models import DecisionModel
from guardrail.questions import Array
from guardrail.risk.effects import EFFECTS, HARMLESS, QUESTION, most_severe
from guardrail.risk.scoring import Family, family_of
from recipe.data import Row
from recipe.risk.examples import rendered


@dataclass(frozen=True)
class Scored:
    row: Row
    family: Family
    scores: Array  # of every window of every part
    can_pass: bool  # false if the gate stops it whatever the scores

    def harmless(self, temperature: float) -> float:
        return float(most_severe(softmax(self.scores, temperature))[: len(HARMLESS)].sum())


def score_rows(model: DecisionModel, rows: Iterable[Row]) -> list[Scored]:
    scored = []
    for row in rows:
        parts, states = zip(*rendered(row), strict=True)
        readings, family = model.score(states, QUESTION), family_of(parts[0])
        is_read = all(reading.whole and (reading.familiar or family == "shell") for reading in readings)
        can_pass = is_read and not any(part.unread or part.unsure for part in parts)
        scored.append(Scored(row, family, np.concatenate([reading.scores for reading in readings]), can_pass))
    return scored


def calibrate(scored: list[Scored]) -> Calibration:
    def chance_of_label(temperature: float) -> Array:
        return np.array([most_severe(softmax(s.scores, temperature))[EFFECTS.index(s.row["label"])] for s in scored])

    temperature = fit_temperature(chance_of_label)
    risky = [(s.row["label"], round(s.harmless(temperature) * s.can_pass, 6)) for s in scored]
    return Calibration(
        temperature=temperature,
        scores={
            "risky": sorted(score for label, score in risky if label not in HARMLESS),
            "destroy": sorted(score for label, score in risky if label == "destroy"),
        },
    )
