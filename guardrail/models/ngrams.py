"""A linear model over hashed n-grams, fitted to one question, whose scores are added to a slot model's.

It remembers exact programs and flags, where a shallow encoder generalises and blurs them.
"""

import hashlib
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.questions import Array, Question

NGRAMS_FILE = "ngrams.npy"
BUCKETS = 1 << 19
STEP = 1 / 32  # the value of one unit in the int8 table

_TOKEN = re.compile(r"⟨\w+⟩|[-—^]*\w+|[>|*+/.]+")
_SPELLING_WEIGHT = 0.35
_CHARACTERS = 300  # about one window


def features(state: str) -> tuple[list[int], Array]:
    """The buckets of a state's n-grams, and their weights."""
    text = state[:_CHARACTERS].lower()
    heading = text.partition(":")[0] if text.startswith("tool ") else text  # of a tool, its name
    tokens, leading = _TOKEN.findall(text), _TOKEN.findall(heading)
    places = "".join(token for token in leading if token.startswith("⟨"))
    words = {*tokens, *map(" ".join, zip(["^", *tokens], [*tokens, "$"], strict=True))}
    for length in (1, 2):  # each word, given the program and given the subcommand
        words.update(f"{' '.join(leading[:length])}&{token}" for token in (*leading[length:], places))
    spelled = [f"<{word}>" for word in heading.split() if not word.startswith("⟨")]
    spellings = {f"#{word[at : at + n]}" for word in spelled for n in (3, 4, 5) for at in range(len(word) - n + 1)}
    weights = np.array([1.0] * len(words) + [_SPELLING_WEIGHT] * len(spellings))
    buckets = [zlib.crc32(gram.encode(errors="replace")) % BUCKETS for gram in (*words, *spellings)]
    return buckets, weights / (weights @ weights) ** 0.25


class WithNgrams:
    def __init__(self, model: DecisionModel, folder: Path) -> None:
        self._model = model
        try:
            self._table = np.load(folder / NGRAMS_FILE)
        except (OSError, ValueError, EOFError) as error:
            raise ModelError(f"Cannot load the model in {folder}: {error}") from error
        self.identity = hashlib.sha256(model.identity.encode() + self._table.data).hexdigest()[:16]

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        readings = []
        for state, reading in zip(states, self._model.score(states, question), strict=True):
            buckets, weights = features(state)
            scores = reading.scores.astype(np.float64)
            scores[0] += weights @ self._table[buckets] * STEP  # later windows are the encoder's alone
            readings.append(replace(reading, scores=scores))
        return readings
