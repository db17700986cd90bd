"""Linear models over hashed n-grams, each fitted to one question, whose scores are added to a slot model's.

They remember exact programs, flags and phrases, where a shallow encoder generalises and blurs them.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.models.calibration import softmax
from guardrail.questions import Array, Question

NGRAMS_FILE, TABLES = "ngrams.npy", "ngrams*.npy"
BUCKETS, PROSE_BUCKETS = 1 << 19, 1 << 17
STEP = 1 / 32  # the value of one unit in the int8 table

_TOKEN = re.compile(r"⟨\w+⟩|[-—^]*\w+|[>|*+/.]+")
_PROSE_TOKEN = re.compile(r"\w+|[^\w\s]")
_OPENING, _PROSE_SCALE = 30, 3.0
_SPELLING_WEIGHT = 0.35
_CHARACTERS, PROSE_CHARACTERS = 300, 500  # about one window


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


def prose_features(state: str) -> tuple[list[int], Array]:
    """Words and pairs of words. Those near the start, where a state says most, count once more."""
    tokens = _PROSE_TOKEN.findall(state[:PROSE_CHARACTERS].lower())
    pairs = [*map(" ".join, pairwise(tokens))]
    grams = {*tokens, *pairs, *(f"^{gram}" for gram in (*tokens[:_OPENING], *pairs[:_OPENING]))}
    buckets = [zlib.crc32(gram.encode(errors="replace")) % PROSE_BUCKETS for gram in sorted(grams)]
    return buckets, np.full(len(buckets), max(len(buckets), 1) ** -0.5 * _PROSE_SCALE)


def prose_table_name(question: Question) -> str:
    return f"ngrams-{question.key}.npy"


class WithNgrams:
    """`ngrams.npy` is the risk question's table. Any other is named after its question."""

    def __init__(self, model: DecisionModel, folder: Path) -> None:
        self._model, digest = model, hashlib.sha256(model.identity.encode())
        try:
            self._tables = {file.name: np.load(file) for file in sorted(folder.glob(TABLES))}
        except (OSError, ValueError, EOFError) as error:
            raise ModelError(f"Cannot load the model in {folder}: {error}") from error
        for table in self._tables.values():
            digest.update(table)
        self.identity = digest.hexdigest()[:16] if self._tables else model.identity

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        readings = self._model.score(states, question)
        for at, (state, reading) in enumerate(zip(states, readings, strict=True)):
            if (added := self.table_scores(state, question)) is not None:
                scores = reading.scores.astype(np.float64)
                scores[0] += added  # later windows are the encoder's alone
                readings[at] = replace(reading, scores=scores)
        return readings

    def table_scores(self, state: str, question: Question) -> Array | None:
        """The table's own scores for the start of a state. None if the question has no table."""
        reads_calls = NGRAMS_FILE in self._tables
        if (table := self._tables.get(NGRAMS_FILE if reads_calls else prose_table_name(question))) is None:
            return None
        buckets, weights = (features if reads_calls else prose_features)(state)
        scores: Array = weights @ table[buckets] * STEP
        return scores


def table_scores(model: DecisionModel, state: str, question: Question) -> Array | None:
    """Returns the n-gram table's scores, or None if the model has no table or a trained head reaches the state."""
    own: Callable[[str, Question], Array | None] | None = getattr(model, "table_scores", None)
    return own(state, question) if own else None


def first_stage(model: DecisionModel, state: str, question: Question) -> Array | None:
    """Each answer's probability by the n-gram table alone, at a small part of the encoder's cost."""
    scores = table_scores(model, state, question)
    return None if scores is None else softmax(scores)
