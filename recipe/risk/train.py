"""Trains one risk model and exports it: `python -m recipe.risk.train MATERIAL FOLDER`. It uses a GPU if there is one.

A deep encoder is pretrained on real commands and their descriptions. Two deep teachers learn the labels, one from
that encoder and one from the base model. The pretrained encoder's first layers start the shipped model, which learns
from the labels and from the teachers' answers to unlabelled commands.
"""

import argparse
import copy
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count, cycle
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
from recipe.bases import RISK_BASE, Base
from recipe.ngrams import fit_ngrams
from recipe.risk.material import Material

LAYERS, WINDOW, MAX_WINDOWS = 3, 64, 96
PRETRAINING, TEACHER, STUDENT = (6, 2e-4), (4, 1.5e-4), (5, 4e-4)  # epochs, and the learning rate
CONTINUED = 1, 1.5e-4  # meant for a CPU, where hardened lessons would take more than twice as long
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCH_TOKENS = 7000 if DEVICE == "cuda" else 1400
_HEAD_RATE, _MAX_DISAGREEMENT = 1e-3, 0.02
_HIDDEN, _NUDGE = 0.03, 1.5  # the share of tokens that a lesson loses, and the length of the push against it
_FIRST_WORD = 999  # of the vocabulary; special tokens and markers come before it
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

    def __init__(self, material: Material, tokenizer_file: Path, runs: Path) -> None:
        self.tokenizer = WindowTokenizer(tokenizer_file, WINDOW, MAX_WINDOWS)
        self._vocabulary = Tokenizer.from_file(str(tokenizer_file))
        self._material, self._runs, self._rng = material, runs, random.Random(0)
        self._mask_id = self._vocabulary.token_to_id("[MASK]")
        slots = Texts(_SLOTS, self.tokenizer)
        self._slots = slots.ids[:, : slots.lengths.max()]

    def base(self, source: Base) -> SlotNetwork:
        """Each marker has an unused entry of the vocabulary, and starts from the vector of its word."""
        network = SlotNetwork(AutoModel.from_pretrained(source.folder(), add_pooling_layer=False, dtype=torch.float32))
        vectors = network.encoder.transformer.embeddings.word_embeddings.weight.data
        for marker, number in self._vocabulary.get_vocab().items():
            if re.fullmatch(r"⟨\w+⟩", marker):
                vectors[number] = vectors[self._vocabulary.encode(marker[1:-1], add_special_tokens=False).ids].mean(0)
        network.to(DEVICE)
        return network

    def pretrain(self, network: SlotNetwork) -> SlotNetwork:
        """By turns, it learns to fill in hidden tokens of real commands, and to match commands with descriptions."""
        transformer, described = network.encoder.transformer, self._material.described
        width, words = transformer.config.hidden_size, transformer.embeddings.word_embeddings
        guess = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width)).to(DEVICE)
        commands = Texts([command for command, _ in described], self.tokenizer)
        notes = Texts([f"note {note}" for _, note in described], self.tokenizer)
        pairs = (batch for _ in count() for batch in commands.batches(self._rng))

        def filling_in(ids: Tensor) -> Tensor:
            hidden = self._some_tokens(ids, 0.2)
            masked = ids.masked_fill(hidden, self._mask_id)
            tokens = transformer(input_ids=masked, attention_mask=ids != 0).last_hidden_state
            return nn.functional.cross_entropy(guess(tokens[hidden]) @ words.weight.T, ids[hidden])

        def matching(_: Tensor) -> Tensor:
            rows, ids = next(pairs)
            left, right = (network.encoder(x, (x != 0).long())[1][:, :width] for x in (ids, notes.ids[rows, :24]))
            scores, own = 20 * left.float() @ right.float().T, torch.arange(len(rows), device=DEVICE)
            return nn.functional.cross_entropy(scores, own) + nn.functional.cross_entropy(scores.T, own)

        turns = cycle([matching, filling_in] if described else [filling_in])
        texts = Texts([*self._material.unlabelled, *map(" # ".join, described)], self.tokenizer)
        self._fit("pretrained", network, guess, texts, lambda _, ids: next(turns)(ids), *PRETRAINING)
        return network

    def teach(
        self, name: str, network: SlotNetwork, plan: tuple[int, float], teachers: Sequence[SlotNetwork] = ()
    ) -> SlotNetwork:
        """It learns from the lessons, and from what the teachers make of them and of the unlabelled commands."""
        lessons = [*self._material.lessons, *self._material.variations]
        if teachers:
            known = {state for state, _, _ in lessons}
            others = [*self._material.unlabelled, *self._material.recombined(self._rng)]
            lessons += [(state, (), 0.0) for state in others if state not in known]
        texts = Texts([state for state, _, _ in lessons], self.tokenizer)
        right = torch.tensor([[at in right for at in range(len(EFFECTS))] for _, right, _ in lessons], device=DEVICE)
        weights = torch.tensor([weight for _, _, weight in lessons], device=DEVICE)
        answers = [(self.scores(teacher, texts) / 2).softmax(-1) for teacher in teachers]
        taught = torch.stack(answers).mean(0) if answers else None

        def loss(rows: Tensor, ids: Tensor) -> Tensor:
            scores = self._score(network, ids)
            own = -(scores.log_softmax(-1).masked_fill(~right[rows], -1e4).logsumexp(-1) * weights[rows]).mean()
            return own if taught is None else own + 2 * nn.functional.cross_entropy(scores / 2, taught[rows])

        def hardened(rows: Tensor, ids: Tensor) -> Tensor:
            ids = ids.masked_fill(self._some_tokens(ids, _HIDDEN), self._mask_id)
            return _with_worst_nudge(network.encoder.transformer.embeddings, len(ids), lambda: loss(rows, ids))

        self._fit(name, network, nn.Identity(), texts, loss if plan is CONTINUED else hardened, *plan)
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

    def _some_tokens(self, ids: Tensor, share: float) -> Tensor:
        """A random choice among those that are neither padding nor markers."""
        return (torch.rand_like(ids, dtype=torch.float) < share) & (ids >= _FIRST_WORD)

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
        steps = len(batches)
        pretrained = set(network.encoder.transformer.parameters())
        fresh = [p for p in (*network.parameters(), *helper.parameters()) if p not in pretrained]
        groups = [{"params": list(pretrained), "lr": rate}, {"params": fresh, "lr": _HEAD_RATE}]
        optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min((s + 1) / (0.06 * steps), 1 - s / steps))
        network.train()
        for step, batch in enumerate(batches, 1):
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


def _with_worst_nudge(embeddings: nn.Module, rows: int, loss: Callable[[], Tensor]) -> Tensor:
    """The loss, plus the loss after the first rows' token vectors are pushed the way that hurts most.

    A model that withstands this leans less on any one word.
    """
    seen: list[Tensor] = []
    with embeddings.register_forward_hook(lambda _, __, vectors: seen.append(vectors)):
        plain = loss()
    [gradient] = torch.autograd.grad(plain, seen[0], retain_graph=True)
    nudge = _NUDGE * nn.functional.normalize(gradient.flatten(1).float(), eps=1e-20).view_as(gradient)
    nudge[rows:] = 0
    with embeddings.register_forward_hook(lambda _, __, vectors: vectors + nudge):
        return plain + loss()


def first_layers(network: SlotNetwork) -> SlotNetwork:
    shallow = copy.deepcopy(network)
    transformer = shallow.encoder.transformer
    transformer.encoder.layer, transformer.config.num_hidden_layers = transformer.encoder.layer[:LAYERS], LAYERS
    return shallow


def train(material: Material, folder: Path, base: Base = RISK_BASE, start: Path | None = None) -> None:
    """`tokenizer.json` must lie beside `folder`."""
    torch.manual_seed(0)
    tokenizer_file, stages = folder.parent / "tokenizer.json", folder.with_name(f"{folder.name}-stages")
    if start:
        trainer = Trainer(material.abridged(), tokenizer_file, stages)
        student = trainer.teach("continued", restore(start)[0].to(DEVICE), CONTINUED).cpu()
    else:
        trainer = Trainer(material, tokenizer_file, stages)
        deep = trainer.pretrain(trainer.base(base))
        student = first_layers(deep)
        starts = {"pretrained-teacher": deep, "plain-teacher": trainer.base(base)}
        teachers = [trainer.teach(name, network, TEACHER) for name, network in starts.items()]
        student = trainer.teach("student", student, STUDENT, teachers).cpu()

    model = export(student, folder, WINDOW, MAX_WINDOWS)
    states = [state for state, _, _ in random.Random(0).choices(material.lessons, k=200)]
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
    lists = {PROGRAMS_FILE: material.programs, WORDS_FILE: sorted(word for word, uses in words.items() if uses > 1)}
    for name, lines in lists.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("material", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", type=Base, default=RISK_BASE, help="a folder that holds the base model")
    options = parser.parse_args()
    train(Material.load(options.material), options.folder, options.base)
