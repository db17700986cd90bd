"""Fits an n-gram table: a softmax regression in which an example may name several right answers."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_matrix

from guardrail.learning.neural.fit import Example
from guardrail.models.calibration import softmax
from guardrail.models.ngrams import STEP
from guardrail.questions import Array

Features = Callable[[str], tuple[list[int], Array]]

_STEPS, _RATE, _DECAY = 120, 0.15, 0.03


def fit_ngrams(examples: Sequence[Example], features: Features, size: int) -> np.typing.NDArray[np.int8]:
    buckets, values = zip(*(features(example.state) for example in examples), strict=True)
    starts = np.cumsum([0, *map(len, buckets)])
    inputs = csr_matrix((np.concatenate(values), np.concatenate(buckets), starts), (len(examples), size), "float32")
    right = np.array([[slot in example.right for slot in range(len(example.slots))] for example in examples])
    weights = np.array([[example.weight] for example in examples])
    table, mean, square = np.zeros((3, size, right.shape[1]), np.float32)
    for step in range(1, _STEPS + 1):  # Adam, on the whole set at once
        chances = softmax(inputs @ table)
        target = (chances + 1e-12) * right
        error = (chances - target / target.sum(1, keepdims=True)) * weights
        gradient = inputs.T @ error.astype(np.float32) + _DECAY * table
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        rate = _RATE * (1 - step / (_STEPS + 5))
        table -= rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 0.05)
    return (table / STEP).round().clip(-127, 127).astype(np.int8)
