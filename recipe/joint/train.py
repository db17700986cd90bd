"""Fine-tunes the joint network."""

from collections.abc import Sequence
from random import Random

import numpy as np
import torch
from torch import Tensor

from guardrail.models.joint import PairTokenizer, claims
from recipe.joint.cases import Case
from recipe.joint.network import JointNetwork

_BATCH_TOKENS, _WARM_UP, _FROZEN_LAYERS = 700, 0.06, 4
_SMOOTHING, _NEIGHBOURS = 0.04, 0.12  # of a target: spread over all answers; given to each next level of a score

Encoded = tuple[Case, list[list[int]]]  # with the pairs of its first window


def train(network: JointNetwork, tokenizer: PairTokenizer, cases: Sequence[Case], rate: float) -> None:
    batches = _batches(cases, tokenizer)
    Random(0).shuffle(batches)
    for module in (network.words, network.norm, network.layers[:_FROZEN_LAYERS]):
        module.requires_grad_(False)
    optimiser = torch.optim.AdamW([each for each in network.parameters() if each.requires_grad], rate, fused=True)
    for step, batch in enumerate(batches):
        progress = (step + 0.5) / len(batches)
        optimiser.param_groups[0]["lr"] = rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        scores = _scores(network, batch)
        loss = -(_targets(batch, scores.shape[1]) * scores.log_softmax(1)).sum(1).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if step % 50 == 0:
            print(f"step {step:,} of {len(batches):,}: loss {loss.item():.3f}", flush=True)


def _batches(cases: Sequence[Case], tokenizer: PairTokenizer) -> list[list[Encoded]]:
    """Of cases of like length."""
    encoded = [(case, tokenizer.pairs(case.state, claims(case.question))[0][0]) for case in cases]
    random, tokens = Random(0), _BATCH_TOKENS
    batches: list[list[Encoded]] = []
    for case, pairs in sorted(encoded, key=lambda each: max(map(len, each[1])) * random.uniform(0.85, 1.15)):
        if tokens >= _BATCH_TOKENS:
            batches.append([])
            tokens = 0
        batches[-1].append((case, pairs))
        tokens += sum(map(len, pairs))
    return batches


def _scores(network: JointNetwork, batch: Sequence[Encoded]) -> Tensor:
    """One row per case. Answers that a case lacks get a very low score, and `false` gets zero."""
    pairs = [pair for _, pairs in batch for pair in pairs]
    ids = np.zeros((len(pairs), max(map(len, pairs))), np.int64)
    for row, pair in zip(ids, pairs, strict=True):
        row[: len(pair)] = pair
    places, start = np.ones((len(batch), max(len(case.question.answers) for case, _ in batch)), np.int64), 2
    for row, (case, own) in zip(places, batch, strict=True):
        chosen = [0, start] if case.question.type == "noul" else range(start, start + len(own))
        row[: len(chosen)], start = chosen, start + len(own)
    scores, _ = network(torch.from_numpy(ids), torch.from_numpy(ids == 0))
    return torch.cat([scores.new_tensor([0, -1e4]), scores])[torch.from_numpy(places)]


def _targets(batch: Sequence[Encoded], width: int) -> Tensor:
    targets = np.zeros((len(batch), width), np.float32)
    for row, (case, _) in zip(targets, batch, strict=True):
        count = len(case.question.answers)
        row[:count] = _SMOOTHING / count
        if case.question.type == "score":
            row[max(case.answer - 1, 0) : min(case.answer + 2, count)] += _NEIGHBOURS
        row[case.answer] += 1 - row.sum()
    return torch.from_numpy(targets)
