"""How near a state must be to some labelled one for the labels to speak for it. Nearness is a cosine."""

import numpy as np

from guardrail.questions import Array

STRANGER = "the text is unlike those that it was trained on"  # completes "in doubt, because ..."
NEAR_DUPLICATE = 0.97
_LONELIEST = 0.05  # the share of the labelled states that would themselves be strangers
_NEAR_ENOUGH = 0.4  # of the way from two unrelated labels to two equal ones
_SAMPLE = 400


def nearest_other(some: Array, vectors: Array) -> Array:
    """For each of `some`, the nearness of the nearest vector that is neither itself nor a near-duplicate."""
    blocks = (some[start : start + _SAMPLE] @ vectors.T for start in range(0, len(some), _SAMPLE))
    return np.concatenate([near.max(1, where=near <= NEAR_DUPLICATE, initial=-1) for near in blocks])


def stranger_cut(vectors: Array, answers: int) -> float:
    """The nearness that almost every labelled state has to another.

    It is capped, because labels that were made from templates lie much closer together than real traffic does.
    The last vectors, one for each of the `answers`, may be those of their names, which are no traffic.
    """
    states = vectors[: max(len(vectors) - answers, 1)]
    sample = states[:: -(-len(states) // _SAMPLE)]
    unrelated = float(np.median(sample @ sample.T))
    usual = float(np.quantile(nearest_other(sample, vectors), _LONELIEST))
    return min(usual, unrelated + _NEAR_ENOUGH * (1 - unrelated))
