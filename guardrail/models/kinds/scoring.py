"""Small conversions that the kinds share."""

import numpy as np

from guardrail.questions import Array

_LEAST = 1e-6  # of the likeliest answer's probability. Nothing is impossible, or one mistake would ruin a log loss.
_MOST_CHARACTERS_PER_TOKEN = 32


def as_scores(probabilities: Array) -> Array:
    """Returns one window of scores whose softmax gives these probabilities, rescaled to sum to 1."""
    floor = _LEAST * (float(probabilities.max()) or 1.0)
    scores: Array = np.log(np.maximum(probabilities.astype(np.float64), floor))[None]
    return scores


def character_limit(tokens: int) -> int:
    """Returns the most text that could fit in this many tokens. The rest need not be tokenised."""
    return tokens * _MOST_CHARACTERS_PER_TOKEN
