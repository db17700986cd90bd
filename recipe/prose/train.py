"""Training on every kind of example at once."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import torch
from tokenizers import Tokenizer
from transformers import AutoModel

from guardrail.learning.neural.fit import Batch, Scorer, fit
from guardrail.learning.neural.network import SlotNetwork
from guardrail.models.calibrated import SHIPPED
from guardrail.models.text import WindowTokenizer
from recipe.bases import Base
from recipe.prose import choices, outcomes, questions, routes

TOKENIZER = SHIPPED / "tokenizer.json"
WINDOW, MAX_WINDOWS = 128, 64
_RATE, _ANCHOR = 1e-4, 2.0


def train(data: Path | None, base: Base, checkpoint: Path, sample: int | None) -> Scorer:
    scorer = untrained(base)
    mixed = [batch for batches in batches_by_kind(data).values() for batch in _first(batches, sample)]
    Random(0).shuffle(mixed)
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    fit(scorer, mixed, _RATE, checkpoint, lambda line: print(line, flush=True))
    return scorer


def untrained(base: Base) -> Scorer:
    torch.manual_seed(0)
    dropout = {"hidden_dropout_prob": 0.05, "attention_probs_dropout_prob": 0.0}
    network = SlotNetwork(AutoModel.from_pretrained(base.folder(), add_pooling_layer=False, **dropout))
    network.encoder.transformer.embeddings.requires_grad_(False)  # words that training lacks keep their place
    return Scorer(network, WindowTokenizer(TOKENIZER, WINDOW, MAX_WINDOWS), _ANCHOR)


def batches_by_kind(data: Path | None) -> dict[str, Iterator[Batch]]:
    cutter, decoder = WindowTokenizer(TOKENIZER, WINDOW, MAX_WINDOWS), Tokenizer.from_file(str(TOKENIZER))

    def windows(text: str) -> list[str]:
        return [decoder.decode(ids[1:-1], skip_special_tokens=False) for ids in cutter.windows(text)[0]]

    return {
        "route": routes.batches(data, Random(1)),
        "outcomes": outcomes.batches(data, windows, Random(2)),
        "choices": choices.batches(data, Random(4)),
        "questions": questions.batches(data, Random(3)),
    }


def _first(batches: Iterator[Batch], examples: int | None) -> Iterator[Batch]:
    """All the batches, or as many as hold so many examples."""
    taken = 0
    for batch in batches:
        yield batch
        if examples and (taken := taken + len(batch)) >= examples:
            return
