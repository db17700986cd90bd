"""Long lists of answers: the shipped model picks the likeliest, and only those go to the larger model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.models.calibrated import SHIPPED
from guardrail.models.calibration import softmax
from guardrail.models.kinds.scoring import as_scores
from guardrail.models.slot import SlotModel
from guardrail.questions import Question

_FORCED_SIZE = 20


class TooManyAnswers(ModelError):
    """A model has no room for all of a question's answers."""


class Shortlisted:
    """Shortens lists of answers to `size`.

    Without a `size`, it shortens only a list that the model cannot take, and marks that reading as doubtful.
    """

    def __init__(self, model: DecisionModel, size: int | None) -> None:
        self._model, self._size = model, size
        self.identity = fingerprint([model.identity, self._ranker.identity]) if size else model.identity

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        if self._size and _is_longer(question, self._size):
            return [self._read(state, question, self._size) for state in states]
        try:
            return self._model.score(states, question)
        except TooManyAnswers:
            if not _is_longer(question, _FORCED_SIZE):
                raise
        doubt = f"it has no room for {len(question.answers):,} answers (the option `shortlist` accepts that)"
        return [replace(self._read(state, question, _FORCED_SIZE), doubt=doubt) for state in states]

    def narrowed(self, state: str, question: Question, size: int | None) -> Question:
        """Keeps the likeliest answers in their listed order, and always the last, which is "none of these"."""
        if not (size and _is_longer(question, size)):
            return question
        [reading] = self._ranker.score([state], question)
        likeliest = np.argsort(-reading.scores.max(0)[:-1], kind="stable")[: size - 1]
        kept = [question.answers[at] for at in (*sorted(likeliest), -1)]
        criteria = {answer: question.descriptions[answer] for answer in kept}
        return Question(type="choice", instructions=question.instructions, criteria=criteria)

    @cached_property
    def _ranker(self) -> SlotModel:
        return SlotModel(SHIPPED / "prose")

    def _read(self, state: str, question: Question, size: int) -> Reading:
        short = self.narrowed(state, question, size)
        [reading] = self._model.score([state], short)
        chances = np.zeros((len(reading.scores), len(question.answers)))
        chances[:, [question.answers.index(answer) for answer in short.answers]] = softmax(reading.scores)
        return replace(reading, scores=np.concatenate([as_scores(window) for window in chances]))


def _is_longer(question: Question, size: int) -> bool:
    return question.type == "choice" and len(question.answers) > size
