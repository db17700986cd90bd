"""The training loop, with proper scoring rules and checkpoints."""

import copy
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from guardrail.learning.neural.network import Encoder, SlotNetwork
from guardrail.models.text import WindowTokenizer

_PAD_TO = 4  # few distinct shapes keep the CPU kernels cached
_CHECKPOINT_SECONDS = 30
_HEAD_RATE = 1e-3


@dataclass(frozen=True, slots=True)
class Example:
    state: str
    slots: Sequence[str]
    right: Sequence[int]  # the answer is one of these slots
    ordered: bool = False  # the slots are the levels of a score question
    weight: float = 1.0
    anchored: bool = True  # false where its texts are not prose, and must learn a new meaning


Batch = Sequence[Example]


class Scorer:
    """Runs the network on a batch of examples, reading the first window of each text.

    With an `anchor`, the encoder is held near where it started, so that it keeps what it knew of other subjects.
    """

    def __init__(self, network: SlotNetwork, tokenizer: WindowTokenizer, anchor: float = 0.0) -> None:
        self.network, self._anchor = network, anchor
        self._ids = cache(lambda text: tokenizer.windows(text)[0][0])
        self._start = copy.deepcopy(network.encoder).eval().requires_grad_(False) if anchor else None
        self._at_start: dict[str, Tensor] = {}

    def __call__(self, batch: Batch) -> Tensor:
        """One row per example. Slots that an example lacks get a very low score."""
        return self._run(batch)[0]

    def loss(self, batch: Batch) -> Tensor:
        scores, vectors = self._run(batch)
        anchored = list(dict.fromkeys(text for e in batch if e.anchored for text in (e.state, *e.slots)))
        if self._start is None or not anchored:
            return loss(scores, batch)
        if new := [text for text in anchored if text not in self._at_start]:
            self._at_start |= self._encode(self._start, new)[1]
        now, then = (
            torch.stack([v[text][: self.network.head.width] for text in anchored]) for v in (vectors, self._at_start)
        )
        return loss(scores, batch) + self._anchor * (1 - (now * then).sum(-1)).mean()

    def _run(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        states, slots = _numbered(e.state for e in batch), _numbered(slot for e in batch for slot in e.slots)
        tokens, vectors = self._encode(self.network.encoder, list(states | slots))
        padded = pad_sequence([tokens[state] for state in states], batch_first=True)
        mask = pad_sequence([torch.ones(len(tokens[state])) for state in states], batch_first=True)
        matrix = torch.stack([vectors[slot] for slot in slots]).expand(len(states), -1, -1)
        rows = torch.tensor([[states[example.state]] for example in batch])
        columns = pad_sequence([torch.tensor([slots[s] for s in e.slots]) for e in batch], True, -1)
        return self.network.head(padded, matrix, mask)[rows, columns].masked_fill(columns < 0, -1e4), vectors

    def _encode(self, encoder: Encoder, texts: list[str]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Each text's token vectors and slot vector. Texts run with others of like length, to spare padding."""
        runs: list[list[str]] = []
        for text in sorted(texts, key=lambda text: -len(self._ids(text))):
            if not runs or (len(runs[-1]) >= 8 and len(self._ids(text)) < 0.7 * len(self._ids(runs[-1][0]))):
                runs.append([])
            runs[-1].append(text)
        tokens: dict[str, Tensor] = {}
        vectors: dict[str, Tensor] = {}
        for run in runs:
            length = -(-len(self._ids(run[0])) // _PAD_TO) * _PAD_TO
            ids = torch.tensor([row + [0] * (length - len(row)) for row in map(self._ids, run)])
            with torch.autocast("cpu", torch.bfloat16, enabled=self.network.training and has_bfloat16()):
                each, whole = encoder(ids, (ids != 0).long())
            tokens |= {text: row[: len(self._ids(text))] for text, row in zip(run, each.float().unbind(), strict=True)}
            vectors |= zip(run, whole.float().unbind(), strict=True)
        return tokens, vectors


def has_bfloat16() -> bool:
    """Whether the CPU computes bfloat16 itself. Emulated, it is much slower than float32."""
    return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _numbered(texts: Iterable[str]) -> dict[str, int]:
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}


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
        batch_loss = scorer.loss(batches[step])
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
