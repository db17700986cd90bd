"""Decision models: each kind turns states and a question into raw scores, and nothing more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from guardrail.questions import Array, Question


@dataclass(frozen=True, slots=True)
class Reading:
    """What a model made of one state."""

    scores: Array  # one row per window of the state, one column per answer
    whole: bool  # false if part of the state went unread
    familiar: bool  # false if the state is not in a language that the model knows
    tokens: int  # read in all windows
    meaning: Array | None = None  # the state as one vector, for a trained head; not every kind has one
    doubt: str | None = None  # why the scores cannot be trusted; completes "in doubt, because ..."

    @property
    def is_sound(self) -> bool:
        return self.whole and self.familiar and not self.doubt


class DecisionModel(Protocol):
    @property
    def identity(self) -> str:
        """A hash of the weights, for calibration and the log."""

    def score(self, states: Sequence[str], question: Question) -> list[Reading]: ...
