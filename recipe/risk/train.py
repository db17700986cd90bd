"""Trains one risk model and exports it."""

import random
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

from guardrail._util.hashing import fingerprint
from guardrail.calls.effects import QUESTION
from guardrail.gates.risk.render import MARKERS
from guardrail.learning.neural.export import disagreement, export
from guardrail.learning.neural.fit import Scorer, fit
from guardrail.learning.neural.network import SlotNetwork
from guardrail.models.calibrated import PROGRAMS_FILE
from guardrail.models.ngrams import BUCKETS, NGRAMS_FILE, features
from guardrail.models.text import WindowTokenizer
from recipe.data import Row
from recipe.ngrams import fit_ngrams
from recipe.risk.examples import batches, disguised, note_examples, part_examples, programs_in, script_examples

LAYERS, EPOCHS, RATE = 3, 4, 2.5e-4
WINDOW, MAX_WINDOWS = 64, 96
NOTE_SHARE = 0.3  # of the notes, in every epoch but the last
_MAX_DISAGREEMENT = 0.02


def train(rows: list[Row], unlabelled: list[Row], folder: Path, runs: Path) -> None:
    """`tokenizer.json` must lie beside `folder`. A run that was interrupted goes on from its checkpoint in `runs`."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng, tokenizer_file = random.Random(0), folder.parent / "tokenizer.json"
    tokenizer = WindowTokenizer(tokenizer_file, WINDOW, MAX_WINDOWS)
    examples, notes = part_examples(rows) + script_examples(unlabelled, 1500), note_examples(rows)
    schedule = []
    for epoch in range(EPOCHS):
        some_notes = rng.sample(notes, int(len(notes) * NOTE_SHARE)) if epoch < EPOCHS - 1 else []
        schedule += batches(examples + disguised(examples, rng) + some_notes, tokenizer, rng)

    scorer = Scorer(_starting_network(tokenizer_file), tokenizer)
    run = fingerprint([LAYERS, RATE, [[example.state for example in batch] for batch in schedule]])
    fit(scorer, schedule, RATE, runs / f"{run}.pt", lambda progress: print(folder, progress, flush=True))
    model = export(scorer.network, folder, WINDOW, MAX_WINDOWS)
    gap = disagreement(scorer, model, [example.state for example in rng.sample(examples, 500)], QUESTION)
    print(folder, f"ONNX and torch differ by {gap:.4f} in probability, on average")
    if gap > _MAX_DISAGREEMENT:
        raise SystemExit("The export does not agree with torch.")
    np.save(folder / NGRAMS_FILE, fit_ngrams(examples, features, BUCKETS))
    (folder / PROGRAMS_FILE).write_text("".join(f"{name}\n" for name in programs_in(rows)), encoding="utf-8")


def _starting_network(tokenizer_file: Path) -> SlotNetwork:
    """Each marker takes an unused entry of the vocabulary, and starts from the vector of its word."""
    network, vocabulary = SlotNetwork.pretrained(LAYERS), Tokenizer.from_file(str(tokenizer_file))
    vectors = network.encoder.transformer.embeddings.word_embeddings.weight.data
    for marker in MARKERS:
        word = vocabulary.encode(marker[1:-1], add_special_tokens=False).ids
        vectors[vocabulary.token_to_id(marker)] = vectors[word].mean(0)
    return network
