"""Keeps a fully trained risk model from clearing calls that nobody has labelled.

Fine-tuning moves the scores of every call. So the model that it started from is kept beside it, and has the last word
on a call that it stops, unless a call with the same program, flags and places was given the milder label.
"""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from guardrail.calls.effects import EFFECTS, HARMLESS, most_severe
from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.models.calibration import softmax
from guardrail.models.head import call_form
from guardrail.questions import Question

FOLDER, _LABELS_FILE = "untuned", "labelled.txt"


def keep_untuned(start: Path, tuned: Path, labels: Iterable[tuple[str, str]]) -> None:
    """Copies the model in `start` beside the one in `tuned`. `labels` are rendered calls, each with a right effect."""
    original = start.with_name(FOLDER)
    shutil.copytree(original if original.exists() else start, tuned.with_name(FOLDER))
    keys = sorted({_key(state, effect) for state, effect in labels})
    (tuned.with_name(FOLDER) / _LABELS_FILE).write_text("\n".join(keys), encoding="ascii")


class KeepingStops:
    def __init__(self, tuned: DecisionModel, untuned: DecisionModel, folder: Path) -> None:
        try:
            labelled = (folder / _LABELS_FILE).read_text("ascii")
        except (OSError, ValueError) as error:
            raise ModelError(f"Cannot load the model in {folder}: {error}") from error
        self._tuned, self._untuned, self._labelled = tuned, untuned, frozenset(labelled.split())
        self.identity = hashlib.sha256(f"{tuned.identity}{untuned.identity}{labelled}".encode()).hexdigest()[:16]

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        readings = zip(states, self._tuned.score(states, question), self._untuned.score(states, question), strict=True)
        return [self._chosen(*each) for each in readings]

    def _chosen(self, state: str, tuned: Reading, untuned: Reading) -> Reading:
        before, after = _effect(untuned), _effect(tuned)
        is_lifted = before >= len(HARMLESS) and after < before
        if is_lifted and _key(state, EFFECTS[after]) not in self._labelled:
            return replace(tuned, scores=untuned.scores)
        return tuned


def _effect(reading: Reading) -> int:
    """The position in EFFECTS of the likeliest effect on the likelier side, harmless or risky."""
    chances = most_severe(softmax(reading.scores))
    is_harmless = np.arange(len(EFFECTS)) < len(HARMLESS)
    return int((chances * (is_harmless == (chances[is_harmless].sum() > 0.5))).argmax())


def _key(state: str, effect: str) -> str:
    return f"{call_form(state)}:{effect}"
