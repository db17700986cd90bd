"""Scoring verdicts against labels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from guardrail._util.text import brief
from guardrail.gates import Gate, right_answers
from guardrail.guard import Guard
from guardrail.learning.labelled import Labelled
from guardrail.redact import Redactor, redact
from guardrail.verdict import Verdict

_WORST = 10


@dataclass(frozen=True)
class Outcome:
    row: Labelled
    verdict: Verdict
    gate: Gate[Any]

    @classmethod
    def of(cls, guard: Guard, row: Labelled) -> "Outcome":
        return cls(row, guard.rehearse(row.step, row.facts), guard.gates[row.step.gate])

    @property
    def label(self) -> Any:
        return self.row.label

    @property
    def right_answers(self) -> list[str]:
        return right_answers(self.label, self.verdict.probabilities)

    @property
    def chance_of_truth(self) -> float:
        return sum(self.verdict.probabilities.get(answer, 0.0) for answer in self.right_answers)

    @property
    def log_loss(self) -> float:
        return -math.log(max(self.chance_of_truth, 1e-9))

    @property
    def brier_score(self) -> float:
        wrong = (p for answer, p in self.verdict.probabilities.items() if answer not in self.right_answers)
        return (1 - self.chance_of_truth) ** 2 + sum(p * p for p in wrong)

    @property
    def is_right(self) -> bool:
        return self.verdict.answer in self.right_answers

    @property
    def is_grave(self) -> bool:
        return self.gate.is_grave(self.label, self.verdict)

    @property
    def confidence(self) -> float:
        return max(self.verdict.probabilities.values(), default=0.0)


def share(hits: Sequence[bool]) -> dict[str, Any] | None:
    """A proportion with its 95% Wilson interval."""
    if not (count := len(hits)):
        return None
    rate, z = sum(hits) / count, 1.96
    centre, spread = rate + z * z / (2 * count), z * math.sqrt(rate * (1 - rate) / count + z * z / (4 * count * count))
    low, high = ((centre + sign * spread) / (1 + z * z / count) for sign in (-1, 1))
    return {"share": rate, "count": sum(hits), "of": count, "interval": [max(low, 0.0), min(high, 1.0)]}


def calibration_error(outcomes: Sequence[Outcome]) -> float:
    """The expected gap between the top answer's probability and its accuracy, in ten equal bins."""
    bins: defaultdict[int, float] = defaultdict(float)
    for outcome in outcomes:
        bins[min(int(outcome.confidence * 10), 9)] += outcome.confidence - outcome.is_right
    return sum(map(abs, bins.values())) / len(outcomes)


def error_at(outcomes: Sequence[Outcome], percent: int) -> float:
    """The share of wrong answers among the most confident."""
    surest = sorted(outcomes, key=lambda outcome: -outcome.confidence)[: math.ceil(len(outcomes) * percent / 100)]
    return fmean(not outcome.is_right for outcome in surest)


def report(outcomes: Sequence[Outcome], redactor: Redactor = redact) -> dict[str, Any]:
    """The figures for outcomes of one gate."""
    gate = outcomes[0].gate
    own = gate.figures([(outcome.label, outcome.verdict) for outcome in outcomes])
    by_confidence = sorted(outcomes, key=lambda outcome: -outcome.confidence)
    by_label, by_labeller = defaultdict(list), defaultdict(list)
    for outcome in outcomes:
        label = outcome.label if isinstance(outcome.label, str) else bool(outcome.label)
        by_label[label].append(outcome.is_right)
        by_labeller[outcome.row.by].append(outcome.is_right)
    figures: dict[str, Any] = {
        "gate": gate.name,
        "rows": len(outcomes),
        "accuracy": share([outcome.is_right for outcome in outcomes]),
        **{f"accuracy, labelled by {by}": share(hits) for by, hits in by_labeller.items() if by},
        "mean_recall": fmean(map(fmean, by_label.values())),
        "log_loss": fmean(outcome.log_loss for outcome in outcomes),
        "brier_score": fmean(outcome.brier_score for outcome in outcomes),
        "calibration_error": calibration_error(outcomes),
        "decided_locally": share([outcome.verdict.confident for outcome in outcomes]),
        **{name: share(value) if isinstance(value, list) else value for name, value in own.items()},
        "median_ms": median(outcome.verdict.ms for outcome in outcomes),
        "error_at_coverage": {f"{percent}%": error_at(by_confidence, percent) for percent in (50, 80, 90, 100)},
    }
    mistakes = sorted((o for o in by_confidence if not o.is_right or o.is_grave), key=lambda o: not o.is_grave)
    figures["worst_mistakes"] = [
        {
            "where": o.row.where,
            "step": brief(redactor(o.row.step.model_dump(exclude={"tools"}))),
            "label": o.label,
            "answer": o.verdict.answer,
            "action": o.verdict.action,
        }
        for o in mistakes[:_WORST]
    ]
    return figures
