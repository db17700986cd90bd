"""The result gate's first stage: a table of words and word pairs that settles plain outputs without the encoder.

An output is scored by its most alarming three words in a row, so no amount of harmless text can bury a failure.
"""

import hashlib
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from guardrail.errors import ModelError
from guardrail.models.ngrams import PROSE_BUCKETS, STEP
from guardrail.questions import Array

SCREEN_FILE = "screen.npy"
SPAN = 3  # tokens that are scored together
Buckets = np.typing.NDArray[np.int64]

_OPENING = 2  # tokens at the start of the call and of the output, which count as context
_TOKEN = re.compile(rb"[a-z]+|\d+|[^a-z\d\s]")
_NOT_ZERO = re.compile(rb"\d*[1-9]\d*")  # "0 failed" differs from "3 failed", but that not from "4 failed"


class Features(NamedTuple):
    context: Buckets  # of the call's status and program, and the output's length and opening
    tokens: Buckets  # one row per token of the output: the token, and the pair that it ends

    @classmethod
    def of(cls, call: str, output: str, *, runs_a_program: bool) -> "Features":
        words = hashes_of(f"^ {output} $")
        kind = [0, 1 + runs_a_program, 10 + 2 * len(words).bit_length() + runs_a_program]
        context = np.concatenate([kind, hashes_of(call)[:_OPENING] * 7 + 1, words[1 : _OPENING + 1] * 11 + 3])
        return cls(context % PROSE_BUCKETS, np.array([words[1:], words[:-1] * 31 + words[1:]]).T % PROSE_BUCKETS)

    def deciding(self, weights: Array) -> Buckets:
        """The buckets whose weights add up to the score: the context, and the span that weighs most."""
        each = weights[self.tokens].sum(1)
        start = int(np.convolve(each, np.ones(SPAN), "valid").argmax()) if len(each) > SPAN else 0
        return np.concatenate([self.context, self.tokens[start : start + SPAN].ravel()])


class Screen:
    """Two rows of weights for the log odds of failure. The first is slow to say `ok`, and the second `failed`."""

    def __init__(self, table: np.typing.NDArray[np.int8]) -> None:
        self._table, self.identity = table, hashlib.sha256(table.tobytes()).hexdigest()[:16]

    @classmethod
    def in_folder(cls, folder: Path) -> "Screen | None":
        try:
            return cls(np.load(folder / SCREEN_FILE)) if (folder / SCREEN_FILE).exists() else None
        except (OSError, ValueError, EOFError) as error:
            raise ModelError(f"Cannot load the model in {folder}: {error}") from error

    def support(self, features: Features, answer: str) -> float:
        """How strongly the text speaks for `ok` or for `failed`, as log odds."""
        weights: Array = self._table[int(answer == "failed")]
        odds_of_failure = float(weights[features.deciding(weights)].sum()) * STEP
        return odds_of_failure if answer == "failed" else -odds_of_failure


def hashes_of(text: str) -> Buckets:
    tokens = _TOKEN.findall(_NOT_ZERO.sub(b"1", text.lower().encode(errors="replace")))
    return np.fromiter(map(zlib.crc32, tokens), np.int64, len(tokens))
