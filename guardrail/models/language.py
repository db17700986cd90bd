"""Whether a text is in English, by its script and by a linear model over the spelling of its plain words."""

import re
import zlib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from guardrail.errors import ModelError
from guardrail.models.ngrams import STEP
from guardrail.models.text import is_latin

TABLE_FILE = Path(__file__).parent.parent / "weights" / "language.npy"  # its last entry is the bias
BUCKETS = 1 << 17

_PLAIN_WORD = re.compile(
    r"""(?<![^\s"(¿¡«„“])[^\W\d_]{1,30}(?:['\u2019][^\W\d_]{1,30})?(?=[,.?!:;]{0,3}(?:[\s)»”“]|"(?!:)|$))"""
)
_CHARACTERS, _MOST_WORDS = 2000, 48
_CAPITALISED = 0.5  # the weight of a word that may be a name
_SUSPECT = -3.0  # log odds


def is_english(text: str) -> bool:
    """Commands, identifiers and numbers count as English."""
    return is_latin(text[:_CHARACTERS]) and _odds_of_foreign(text) <= 0


def may_be_foreign(text: str) -> bool:
    """A stricter test than `is_english`, for short phrases."""
    return _odds_of_foreign(text) > _SUSPECT


def weighted_words(text: str) -> list[tuple[str, float]]:
    """An even sample of the distinct plain words."""
    words = list(dict.fromkeys(_PLAIN_WORD.findall(text[:_CHARACTERS])))
    words = words[:: len(words) // _MOST_WORDS + 1]
    return [
        (word, (_CAPITALISED if at and not word.islower() else 1) / max(len(words), 2) ** 0.5)
        for at, word in enumerate(words)
    ]


def buckets_of(word: str) -> list[int]:
    """Hashes the word, its runs of two to four characters, and whether it is in lower case with an accent."""
    marked = f"<{word.lower()}>"
    grams = [marked[at : at + size] for size in (2, 3, 4) for at in range(len(marked) + 1 - size)]
    accent = ["with an accent"] if word.islower() and not word.isascii() else []
    return [zlib.crc32(gram.encode(errors="replace")) % BUCKETS for gram in (f"{marked} ", *grams, *accent)]


def _odds_of_foreign(text: str) -> float:
    """Returns the log odds that the text is not in English."""
    return STEP * (_table()[-1] + sum(weight * _word_score(word) for word, weight in weighted_words(text)))


@lru_cache(8192)
def _word_score(word: str) -> int:
    return sum(map(_table().__getitem__, buckets_of(word)))


@cache
def _table() -> memoryview:
    try:
        return memoryview(np.load(TABLE_FILE))
    except (OSError, ValueError, EOFError) as error:
        raise ModelError(f"Cannot load {TABLE_FILE}: {error}") from error
