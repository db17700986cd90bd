"""Trains one risk model and exports it: `python -m recipe.risk.train MATERIAL FOLDER`. It uses a GPU if there is one.

A deep encoder is pretrained on real commands and then taught the labels. Its first layers start the shipped model,
which learns from the labels and from the deep model's answers to unlabelled commands.
"""

import argparse
import copy
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModel

from guardrail.calls.effects import EFFECTS, QUESTION
from guardrail.learning.neural.export import disagreement, export
from guardrail.learning.neural.fit import Example, Scorer
from guardrail.learning.neural.network import SlotNetwork
from guardrail.learning.neural.restore import restore
from guardrail.models.calibrated import PROGRAMS_FILE, WORDS_FILE
from guardrail.models.ngrams import BUCKETS, NGRAMS_FILE, features
from guardrail.models.text import WindowTokenizer, slot_texts
from recipe.ngrams import fit_ngrams
from recipe.risk.material import Lesson, Material

BASE_MODEL = "sentence-transformers/all-MiniLM-L12-v2"
LAYERS, WINDOW, MAX_WINDOWS = 3, 64, 96
PRETRAINING, TEACHER, STUDENT = (4, 3e-4), (3, 1.5e-4), (5, 4e-4)  # epochs, and the learning rate
CONTINUED = 1, 1.5e-4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCH_TOKENS = 6000 if DEVICE == "cuda" else 1400
_HEAD_RATE, _MAX_DISAGREEMENT = 1e-3, 0.02
_SLOTS = slot_texts(QUESTION)


def _autocast() -> torch.autocast:
    """Many CPUs are far slower in bfloat16."""
    return torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")


class Texts:
    """The first window of each text, as one padded tensor."""

    def __init__(self, texts: Sequence[str], tokenizer: WindowTokenizer) -> None:
        windows = {text: tokenizer.windows(text[:500])[0][0] for text in set(texts)}
        self.lengths = np.array([len(windows[text]) for text in texts])
        ids = np.zeros((len(texts), WINDOW), np.int64)
        for row, text in zip(ids, texts, strict=True):
            row[: len(windows[text])] = windows[text]
        self.ids = torch.tensor(ids, device=DEVICE)

    def batches(self, rng: random.Random) -> list[tuple[Tensor, Tensor]]:
        """Row numbers and ids, in shuffled batches of like lengths and about equal cost."""
        order = np.argsort(self.lengths + np.random.default_rng(rng.getrandbits(32)).uniform(0, 6, len(self.lengths)))
        rows, made, start = torch.tensor(order, device=DEVICE), [], 0
        while start < len(order):
            end = start + min(_BATCH_TOKENS // int(self.lengths[order[start]]), 384)
            made.append((rows[start:end], self.ids[rows[start:end], : self.lengths[order[start:end]].max()]))
            start = end
        rng.shuffle(made)
        return made


class Trainer:
    """Each finished stage is saved in `runs`, and an interrupted run goes on after the last."""

    def __init__(self, material: Material, tokenizer_file: Path, runs: Path, share: float = 1.0) -> None:
        self.tokenizer = WindowTokenizer(tokenizer_file, WINDOW, MAX_WINDOWS)
        self._vocabulary = Tokenizer.from_file(str(tokenizer_file))
        self._material, self._runs, self._share, self._rng = material, runs, share, random.Random(0)
        slots = Texts(_SLOTS, self.tokenizer)
        self._slots = slots.ids[:, : slots.lengths.max()]

    def base(self, source: str) -> SlotNetwork:
        """Each marker has an unused entry of the vocabulary, and starts from the vector of its word."""
        network = SlotNetwork(AutoModel.from_pretrained(source, add_pooling_layer=False, dtype=torch.float32))
        vectors = network.encoder.transformer.embeddings.word_embeddings.weight.data
        for marker, number in self._vocabulary.get_vocab().items():
            if re.fullmatch(r"⟨\w+⟩", marker):
                vectors[number] = vectors[self._vocabulary.encode(marker[1:-1], add_special_tokens=False).ids].mean(0)
        network.to(DEVICE)
        return network

    def pretrain(self, network: SlotNetwork) -> SlotNetwork:
        """It learns to fill in hidden tokens of real commands."""
        transformer, mask_id = network.encoder.transformer, self._vocabulary.token_to_id("[MASK]")
        width, words = transformer.config.hidden_size, transformer.embeddings.word_embeddings
        guess = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width)).to(DEVICE)

        def loss(_: Tensor, ids: Tensor) -> Tensor:
            hidden = (torch.rand_like(ids, dtype=torch.float) < 0.2) & (ids > mask_id)
            tokens = transformer(input_ids=ids.masked_fill(hidden, mask_id), attention_mask=ids != 0).last_hidden_state
            return nn.functional.cross_entropy(guess(tokens[hidden]) @ words.weight.T, ids[hidden])

        self._fit("pretrained", network, guess, Texts(self._material.unlabelled, self.tokenizer), loss, *PRETRAINING)
        return network

    def teach(
        self, name: str, network: SlotNetwork, plan: tuple[int, float], teacher: SlotNetwork | None
    ) -> SlotNetwork:
        """From the lessons, and from what a teacher makes of them and of the unlabelled commands."""
        lessons = [*self._material.lessons, *self._material.variations]
        if teacher:
            known = {state for state, _, _ in lessons}
            open_ones = [state for state in self._material.unlabelled if state not in known]
            lessons += [(state, (), 0.0) for state in (*open_ones, *self._recombined(self._material.lessons))]
        texts = Texts([state for state, _, _ in lessons], self.tokenizer)
        right = torch.tensor([[at in right for at in range(len(EFFECTS))] for _, right, _ in lessons], device=DEVICE)
        weights = torch.tensor([weight for _, _, weight in lessons], device=DEVICE)
        taught = (self.scores(teacher, texts) / 2).softmax(-1) if teacher else None

        def loss(rows: Tensor, ids: Tensor) -> Tensor:
            scores = self._score(network, ids)
            own = -(scores.log_softmax(-1).masked_fill(~right[rows], -1e4).logsumexp(-1) * weights[rows]).mean()
            return own if taught is None else own + 2 * nn.functional.cross_entropy(scores / 2, taught[rows])

        self._fit(name, network, nn.Identity(), texts, loss, *plan)
        return network

    def scores(self, network: SlotNetwork, texts: Texts) -> Tensor:
        scores = torch.zeros(len(texts.ids), len(EFFECTS), device=DEVICE)
        with torch.no_grad(), _autocast():
            for rows, ids in texts.batches(self._rng):
                scores[rows] = self._score(network.eval(), ids)
        return scores

    def _score(self, network: SlotNetwork, ids: Tensor) -> Tensor:
        """The answers are encoded in the same pass, as further rows."""
        width = max(ids.shape[1], self._slots.shape[1])
        both = torch.cat([nn.functional.pad(each, (0, width - each.shape[1])) for each in (ids, self._slots)])
        tokens, vectors = network.encoder(both, (both != 0).long())
        with torch.autocast(DEVICE, enabled=False):
            slots = vectors[len(ids) :].float().expand(len(ids), -1, -1)
            scores: Tensor = network.head(tokens[: len(ids)].float(), slots, (both[: len(ids)] != 0).float())
        return scores

    def _recombined(self, lessons: Sequence[Lesson]) -> list[str]:
        """New commands for the teacher to label: the start of one, and the end of another by the same program."""
        by_program: dict[str, list[list[str]]] = {}
        for state in sorted({state for state, _, _ in lessons}):
            by_program.setdefault(state.split(" ", 1)[0], []).append(state.split()[:30])
        made = set()
        for commands in by_program.values():
            for first in self._rng.sample(commands, min(len(commands), 1500)):
                second = self._rng.choice(commands)
                made.add(
                    " ".join(first[: self._rng.randint(1, len(first))] + second[self._rng.randint(1, len(second)) :])
                )
        return sorted(made)

    def _fit(
        self,
        name: str,
        network: SlotNetwork,
        helper: nn.Module,
        texts: Texts,
        loss: Callable[[Tensor, Tensor], Tensor],
        epochs: int,
        rate: float,
    ) -> None:
        if (checkpoint := self._runs / f"{name}.pt").exists():
            network.load_state_dict(torch.load(checkpoint, DEVICE))
            return
        batches = [batch for _ in range(epochs) for batch in texts.batches(self._rng)]
        steps = max(int(len(batches) * self._share), 1)
        pretrained = set(network.encoder.transformer.parameters())
        fresh = [p for p in (*network.parameters(), *helper.parameters()) if p not in pretrained]
        groups = [{"params": list(pretrained), "lr": rate}, {"params": fresh, "lr": _HEAD_RATE}]
        optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min((s + 1) / (0.06 * steps), 1 - s / steps))
        network.train()
        for step, batch in enumerate(batches[:steps], 1):
            with _autocast():
                batch_loss = loss(*batch)
            batch_loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if step % 100 == 0 or step == steps:
                print(f"{self._runs.name} {name}: step {step} of {steps}, loss {batch_loss.item():.3f}", flush=True)
        self._runs.mkdir(parents=True, exist_ok=True)
        torch.save(network.eval().state_dict(), partial := checkpoint.with_suffix(".partial"))
        partial.replace(checkpoint)


def first_layers(network: SlotNetwork) -> SlotNetwork:
    shallow = copy.deepcopy(network)
    transformer = shallow.encoder.transformer
    transformer.encoder.layer, transformer.config.num_hidden_layers = transformer.encoder.layer[:LAYERS], LAYERS
    return shallow


def train(
    material: Material, folder: Path, base: str = BASE_MODEL, start: Path | None = None, share: float = 1.0
) -> None:
    """`tokenizer.json` must lie beside `folder`. `share` shortens every stage, to try the recipe out."""
    torch.manual_seed(0)
    tokenizer_file, stages = folder.parent / "tokenizer.json", folder.with_name(f"{folder.name}-stages")
    if start:
        trainer = Trainer(material.abridged(), tokenizer_file, stages, share)
        student = trainer.teach("continued", restore(start)[0].to(DEVICE), CONTINUED, None).cpu()
    else:
        trainer = Trainer(material, tokenizer_file, stages, share)
        deep = trainer.pretrain(trainer.base(base))
        student = first_layers(deep)
        teacher = trainer.teach("teacher", deep, TEACHER, None)
        student = trainer.teach("student", student, STUDENT, teacher).cpu()

    model = export(student, folder, WINDOW, MAX_WINDOWS)
    states = [state for state, _, _ in random.Random(0).sample(material.lessons, 200)]
    gap = disagreement(Scorer(student, trainer.tokenizer), model, states, QUESTION)
    print(folder, f"ONNX and torch differ by {gap:.4f} in probability, on average")
    if gap > _MAX_DISAGREEMENT:
        raise SystemExit("The export does not agree with torch.")
    write_tables(material, folder)


def write_tables(material: Material, folder: Path) -> None:
    """What the model knows by heart: n-grams, the names of programs, and words."""
    examples = [Example(state, _SLOTS, right, weight=weight) for state, right, weight in material.lessons]
    np.save(folder / NGRAMS_FILE, fit_ngrams(examples, features, BUCKETS))
    texts = {state for state, _, _ in (*material.lessons, *material.variations)}
    words = Counter(word for text in texts for word in set(re.findall(r"\b[a-z]{3,20}\b", text.lower())))
    lists = {PROGRAMS_FILE: material.programs, WORDS_FILE: sorted(word for word, count in words.items() if count > 1)}
    for name, lines in lists.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("material", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", default=BASE_MODEL, help="a model's name, or a folder that holds it")
    parser.add_argument("--share", type=float, default=1.0, help="of each stage's steps")
    options = parser.parse_args()
    train(Material.load(options.material), options.folder, options.base, share=options.share)
