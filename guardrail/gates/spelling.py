"""Matching by character n-grams, which catches the names and rare words that the encoder blurs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from guardrail.questions import Array

_WORD = re.compile(r"[^\W\d_]+")
_GRAM = 4
_MAX_CHARACTERS = 4000


def _grams(text: str) -> set[str]:
    words = (f" {word} " for word in _WORD.findall(text[:_MAX_CHARACTERS].lower()))
    return {word[at : at + _GRAM] for word in words for at in range(len(word) - _GRAM + 1)}


class SpellingIndex:
    """Compares a text with each of a fixed list. An n-gram counts for less the more entries share it."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._size = len(entries)
        grams = [_grams(entry) for entry in entries]
        counts = Counter(gram for entry in grams for gram in entry)
        rarity = {gram: 1 - math.log(count) / math.log(self._size + 2) for gram, count in counts.items()}
        postings = defaultdict(list)
        for index, entry in enumerate(grams):
            length = math.sqrt(math.fsum(rarity[gram] ** 2 for gram in entry))
            for gram in entry:
                postings[gram].append((index, rarity[gram] ** 2 / length))
        self._postings = {gram: np.array(pairs) for gram, pairs in postings.items()}

    def similarity(self, text: str) -> Array:
        """One figure from 0 to 1 per entry."""
        grams = _grams(text)
        found = [self._postings[gram] for gram in grams & self._postings.keys()]
        if not found:
            return np.zeros(self._size)
        entries, weights = np.concatenate(found).T
        similarity: Array = np.bincount(entries.astype(int), weights, self._size) / math.sqrt(len(grams))
        return similarity
