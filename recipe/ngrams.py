"""Fits an n-gram table: a softmax regression in which an example may name several right answers."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_matrix

from guardrail.learning.neural.fit import Example
from guardrail.models.calibration import softmax
from guardrail.models.ngrams import STEP
from guardrail.questions import Array

Features = Callable[[str], tuple[list[int], Array]]

_STEPS, _RATE, _DECAY, _DAMPING = 120, 0.15, 0.03, 0.05


def fit_ngrams(examples: Sequence[Example], features: Features, size: int) -> np.typing.NDArray[np.int8]:
    buckets, values = zip(*(features(example.state) for example in examples), strict=True)
    starts = np.cumsum([0, *map(len, buckets)])
    inputs = csr_matrix((np.concatenate(values), np.concatenate(buckets), starts), (len(examples), size), "float32")
    right = np.array([[slot in example.right for slot in range(len(example.slots))] for example in examples])
    weights = np.array([[example.weight] for example in examples])

    def gradient(table: Array) -> Array:
        chances = softmax(inputs @ table)
        target = (chances + 1e-12) * right
        error = (chances - target / target.sum(1, keepdims=True)) * weights
        slope: Array = inputs.T @ error.astype(np.float32) + _DECAY * table
        return slope

    table = minimise(gradient, np.zeros((size, right.shape[1]), np.float32), _STEPS, _DAMPING)
    return (table / STEP).round().clip(-127, 127).astype(np.int8)


def minimise(gradient_at: Callable[[Array], Array], table: Array, steps: int, damping: float) -> Array:
    """Adam, on the whole set at once. `damping` keeps the weights of rare n-grams small."""
    mean, square = np.zeros_like(table), np.zeros_like(table)
    for step in range(1, steps + 1):
        gradient = gradient_at(table)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        rate = _RATE * (1 - step / (steps + 5))
        table -= rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + damping)
    return table
