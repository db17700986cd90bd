"""The prose model's view of one step."""

from dataclasses import dataclass
from typing import Self

from guardrail.calibration import Calibration, error_threshold
from guardrail.questions import Array, Question


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known before calibration."""

    scores: Array  # one per answer
    readable: bool  # false if the input was empty, too long or not English


@dataclass(frozen=True, slots=True)
class Assessment:
    answer: str  # the most probable
    probabilities: dict[str, float]
    confident: bool
    offered: tuple[str, ...] = ()  # route only: the smallest set within the bound, in the step's order

    @classmethod
    def of(cls, question: Question, chances: Array, confident: bool, offered: tuple[str, ...] = ()) -> Self:
        probabilities = dict(zip(question.answers, chances.tolist(), strict=True))
        return cls(question.answers[int(chances.argmax())], probabilities, confident, offered)


def clears_error_bound(chances: Array, calibration: Calibration, max_error: float) -> bool:
    """Whether held-out answers as probable as this one were wrong within `max_error`."""
    right, wrong = (calibration.scores.get(name, []) for name in ("right", "wrong"))
    return bool(chances.max() >= error_threshold(right, wrong, max_error))
