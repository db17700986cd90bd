"""The training loop, with proper scoring rules and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from guardrail.models.text import WindowTokenizer
from guardrail.training.network import SlotNetwork

_PAD_TO = 4  # few distinct shapes keep the CPU kernels cached
_CHECKPOINT_SECONDS = 120
_HEAD_RATE = 1e-3


@dataclass(frozen=True, slots=True)
class Example:
    state: str
    slots: Sequence[str]
    right: Sequence[int]  # the answer is one of these slots
    ordered: bool = False  # the slots are the levels of a score question
    weight: float = 1.0


Batch = Sequence[Example]


class Scorer:
    """Runs the network on a batch of examples, reading the first window of each text."""

    def __init__(self, network: SlotNetwork, tokenizer: WindowTokenizer) -> None:
        self.network = network
        self._ids = cache(lambda text: tokenizer.windows(text)[0][0])

    def __call__(self, batch: Batch) -> Tensor:
        """One row per example. Slots that an example lacks get a very low score."""
        texts = list(dict.fromkeys(slot for example in batch for slot in example.slots))
        position = {text: index for index, text in enumerate(texts)}
        most = max(len(example.slots) for example in batch)
        index = torch.tensor([[position[s] for s in e.slots] + [-1] * (most - len(e.slots)) for e in batch])
        ids, mask = self._padded([example.state for example in batch])
        with torch.autocast("cpu", torch.bfloat16, enabled=self.network.training):
            tokens, _ = self.network.encoder(ids, mask)
            _, slots = self.network.encoder(*self._padded(texts))
        return self.network.head(tokens.float(), slots.float()[index], mask).masked_fill(index < 0, -1e4)

    def _padded(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        rows = [self._ids(text) for text in texts]
        length = -(-max(map(len, rows)) // _PAD_TO) * _PAD_TO
        ids = torch.tensor([row + [0] * (length - len(row)) for row in rows])
        return ids, (ids != 0).long()


def loss(scores: Tensor, batch: Batch) -> Tensor:
    """Log loss, plus the ranked probability score where the answers are ordered."""
    right = torch.tensor([[slot in example.right for slot in range(scores.shape[1])] for example in batch])
    log_probabilities = scores.log_softmax(-1)
    log_loss = -log_probabilities.masked_fill(~right, -1e4).logsumexp(-1)
    gap = (log_probabilities.exp() - right / right.sum(-1, keepdim=True)).cumsum(-1)
    per_level = torch.tensor([example.ordered / max(len(example.slots) - 1, 1) for example in batch])
    weights = torch.tensor([example.weight for example in batch])
    return ((log_loss + per_level * gap.square().sum(-1)) * weights).mean()


def fit(
    scorer: Scorer, batches: Sequence[Batch], rate: float, checkpoint: Path, report: Callable[[str], None] = print
) -> None:
    """Trains on the batches in order. A run that finds its checkpoint goes on from there."""
    network = scorer.network
    pretrained = set(network.encoder.transformer.parameters())
    groups = [
        {"params": [p for p in network.parameters() if p in pretrained], "lr": rate},
        {"params": [p for p in network.parameters() if p not in pretrained], "lr": _HEAD_RATE},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
    steps = len(batches)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min((s + 1) / (0.05 * steps), 1 - s / steps))
    parts = {"network": network, "optimizer": optimizer, "schedule": schedule}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    network.train()
    saved_at, losses = time.monotonic(), []
    for step in range(schedule.last_epoch, steps):
        batch_loss = loss(scorer(batches[step]), batches[step])
        batch_loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(batch_loss.item())
        if time.monotonic() - saved_at > _CHECKPOINT_SECONDS or step == steps - 1:
            partial = checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(checkpoint)
            report(f"step {step + 1} of {steps}: loss {sum(losses) / len(losses):.4f}")
            saved_at, losses = time.monotonic(), []
    network.eval()
