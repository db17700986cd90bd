"""A sample of what the last training got right, as vectors, to check that the next does not forget it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from guardrail.learning.lessons import Lesson
from guardrail.learning.ridge import MARGIN, Fit
from guardrail.models import DecisionModel
from guardrail.models.head import Head, features
from guardrail.questions import Array

_FILE = "earlier.npz"
_MOST = 300
_SAME_STATE = 0.999  # as a head's similarity


@dataclass(frozen=True)
class Earlier:
    vectors: Array
    own_scores: Array  # the frozen model's, in the order of `answers`
    answers: Array
    labels: Array
    was_right: Array  # out of fold

    @classmethod
    def of(cls, lessons: Sequence[Lesson], fit: Fit, model: DecisionModel) -> "Earlier":
        sample, question = lessons[:: -(-len(lessons) // _MOST)], lessons[0].question
        states, labels = [lesson.state for lesson in sample], np.array([lesson.right[0] for lesson in sample])
        readings, answers = model.score(states, question), np.array(question.answers)
        held_out = [reading.scores.mean(0).argmax() for reading in fit.out_of_fold(model).score(states, question)]
        vectors = np.array(list(map(features, states, readings)), np.float16)
        return cls(
            vectors, np.array([r.scores.mean(0) for r in readings]), answers, labels, answers[held_out] == labels
        )

    @classmethod
    def load(cls, folder: Path) -> "Earlier | None":
        with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(folder / _FILE) as arrays:
            return cls(**arrays)
        return None

    def save(self, folder: Path) -> None:
        np.savez(folder / _FILE, **vars(self))

    def is_forgotten_by(self, head: Head) -> bool:
        """Whether a head on the same frozen model gets clearly more of these wrong."""
        order = [head.answers.tolist().index(answer) for answer in self.answers.tolist()]
        pulls = head.similarity(self.vectors.astype(np.float32), None) @ head.pulls
        is_right = self.answers[(head.own_weight * self.own_scores + pulls[:, order]).argmax(1)] == self.labels
        lost, won = int((~is_right & self.was_right.astype(bool)).sum()), int((is_right > self.was_right).sum())
        return lost - won > 2 * math.sqrt(lost + won)


def undoes_corrections(old: Head, new: Head, temperature: float) -> bool:
    """Whether the head `new` loses a correction that `old` made, on a state that has not been labelled again."""
    needed = old.similarity(old.vectors, old.keys) @ old.pulls
    near = new.similarity(old.vectors, old.keys)
    left = near @ new.pulls @ (new.answers[:, None] == old.answers)
    is_lost = (needed > MARGIN * temperature) & (left < needed / 2)
    return bool(is_lost[near.max(1) < _SAME_STATE].any())
