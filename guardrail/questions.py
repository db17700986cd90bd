"""Questions with a fixed set of answers.

They have the request and answer format of Jev, TypeSafe's hosted decision model, so that its clients work unchanged.
"""

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text

Array = np.typing.NDArray[np.floating[Any]]


class Question(BaseModel):
    """A `choice` among labels, a `score` on ordered levels, or a `noul` (yes or no)."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    type: Literal["choice", "score", "noul"]
    instructions: Any = None
    criteria: dict[str, Any] | list[Any] | None = None

    @model_validator(mode="after")
    def _check_criteria(self) -> Self:
        if self.type == "choice" and not (isinstance(self.criteria, dict) and self.criteria):
            raise ValueError("a choice question needs criteria: a map from each answer to its description or null")
        if self.type == "score" and not (isinstance(self.criteria, list) and len(self.criteria) > 1):
            raise ValueError("a score question needs criteria: a list of at least two levels, lowest first")
        if self.type == "noul":
            if isinstance(self.criteria, list) or set(self.criteria or ()) - {"true", "false"}:
                raise ValueError("the criteria of a noul question may describe only 'true' and 'false'")
            if not (self.instructions or self.criteria):
                raise ValueError("a noul question needs instructions or criteria")
        return self

    @cached_property
    def descriptions(self) -> dict[str, str]:
        """Each answer, in order, with its description (empty where there is none)."""
        given = self.criteria or {}
        if isinstance(given, list):
            given = {str(level): text for level, text in enumerate(given)}
        answers = ("false", "true") if self.type == "noul" else given
        return {answer: as_text(given.get(answer) or "") for answer in answers}

    @cached_property
    def answers(self) -> tuple[str, ...]:
        return tuple(self.descriptions)

    @property
    def wording(self) -> str:
        """The question as a chat model or a person is asked it."""
        return as_text(self.instructions or "Which answer fits?")

    @cached_property
    def key(self) -> str:
        """A hash that identifies the question in calibration. Any change of wording makes another question."""
        return fingerprint([self.type, self.instructions, self.descriptions])

    def reply(self, probabilities: Array) -> dict[str, Any]:
        """Returns the answer in Jev's format. Its `confidence` measures spread, and is not a probability."""
        if self.type == "noul":
            return {"type": "noul", "noul": float(probabilities[1])}
        count, best = len(probabilities), int(probabilities.argmax())
        reply = {"type": self.type, "probabilities": dict(zip(self.answers, probabilities.tolist(), strict=True))}
        if self.type == "choice":
            lead = (count * float(probabilities[best]) - 1) / (count - 1) if count > 1 else 1.0
            return {**reply, "choice": self.answers[best], "confidence": max(0.0, lead)}
        levels = np.arange(count)
        spread = float(probabilities @ abs(levels - best) / abs(levels - levels.mean()).mean())
        score = float(probabilities @ levels)
        return {**reply, "score": score, "legend": self.descriptions, "confidence": max(0.0, 1 - spread)}
