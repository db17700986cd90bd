"""The prose model's view of one step."""

from dataclasses import dataclass
from typing import Any, Self

from guardrail.models.calibration import NEVER, softmax
from guardrail.questions import Array, Question


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known before calibration."""

    scores: Array  # one per answer
    readable: bool  # false if the input was empty, too long or not English
    doubt: str | None = None  # the model's own reason


@dataclass(frozen=True, slots=True)
class Assessment:
    answer: str  # the most probable
    probabilities: dict[str, float]
    confident: bool
    offered: tuple[str, ...] = ()  # route only: the smallest set within the bound, in the step's order
    has_threshold: bool = True  # false where no answer can be confident yet
    doubt: str | None = None

    @classmethod
    def of(cls, question: Question, chances: Array, confident: bool, **fields: Any) -> Self:
        probabilities = dict(zip(question.answers, chances.tolist(), strict=True))
        return cls(question.answers[int(chances.argmax())], probabilities, confident, **fields)


def from_threshold(question: Question, evidence: Evidence, temperature: float, threshold: float) -> Assessment:
    chances = softmax(evidence.scores, temperature)
    confident = evidence.readable and bool(chances.max() >= threshold)
    return Assessment.of(question, chances, confident, has_threshold=threshold != NEVER, doubt=evidence.doubt)
