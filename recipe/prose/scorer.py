"""A scorer for batches in which examples share their texts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from guardrail.training.fit import Batch, Scorer

_SLOTS_PER_PASS = 16


class SharingScorer(Scorer):
    """Encodes each distinct text once, and slots in runs of like length, so that little is spent on padding."""

    def __call__(self, batch: Batch) -> Tensor:
        states = _numbered([example.state for example in batch])
        slots = _numbered(sorted((slot for example in batch for slot in example.slots), key=self._length))
        most = max(len(example.slots) for example in batch)
        rows = torch.tensor([states[example.state] for example in batch])
        columns = torch.tensor([[slots[s] for s in e.slots] + [-1] * (most - len(e.slots)) for e in batch])
        ids, mask = self._padded(list(states))
        runs = [list(slots)[at : at + _SLOTS_PER_PASS] for at in range(0, len(slots), _SLOTS_PER_PASS)]
        with torch.autocast("cpu", torch.bfloat16, enabled=self.network.training):
            tokens, _ = self.network.encoder(ids, mask)
            vectors = torch.cat([self.network.encoder(*self._padded(run))[1] for run in runs])
        scores = self.network.head(tokens.float(), vectors.float().expand(len(states), -1, -1), mask)
        return scores[rows[:, None], columns].masked_fill(columns < 0, -1e4)

    def _length(self, text: str) -> int:
        return len(self._ids(text))


def _numbered(texts: Sequence[str]) -> dict[str, int]:
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}
