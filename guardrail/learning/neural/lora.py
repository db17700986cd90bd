"""LoRA on a causal model, trained on the distribution that its readout gives over the answers."""

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError, StepError
from guardrail.learning.neural.fit import Example, has_bfloat16, loss
from guardrail.models.kinds import bare, failing_as
from guardrail.models.kinds.adapter import Manifest, save_adapter, with_adapter
from guardrail.models.kinds.causal import Asked, Readout
from guardrail.models.kinds.folders import CONFIG_FILE, find_folder
from guardrail.models.kinds.options import split
from guardrail.models.kinds.prompt import LocalOptions
from guardrail.models.kinds.shortlist import Shortlisted
from guardrail.questions import Question

_EPOCHS, _BATCH, _FEWEST_STEPS = 3, 4, 30
_RATE, _WARM_UP = 5e-4, 0.1  # the second is a share of all steps
_PAD_TO = 16  # bfloat16 kernels are compiled for each length
_REPORTS = 20
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class _Lesson:
    ids: list[int]
    asked: Asked
    example: Example


def train_lora(
    source: str,
    question: Question,
    states: Sequence[str],
    labels: Sequence[str],
    out: Path,
    checkpoint: Path,
    report: Callable[[str], None],
) -> None:
    """Fills `out` so that `lora:OUT` loads it. A run that finds its own checkpoint goes on from there."""
    if unknown := set(labels) - set(question.answers):
        raise StepError(f"The label `{min(unknown)}` is not one of the question's answers.")
    with failing_as(f"Cannot train readout:{bare(source)}"), torch.random.fork_rng():
        if "url" in split(source)[1]:
            raise ModelError("LoRA needs the weights, and this model is on a server.")
        place, options = LocalOptions.split(source)
        folder = find_folder(place, CONFIG_FILE)
        readout = Readout(folder, options.model_copy(update={"dtype": "bfloat16"}) if has_bfloat16() else options)
        lessons = _lessons(readout, options.shortlist, question, states, labels)
        if not lessons:
            raise ModelError("there is no labelled row that it can read whole.")
        if left_out := len(states) - len(lessons):
            report(f"Leaving out {left_out} rows that are too long, or whose label is not on their shortlist.")
        torch.manual_seed(0)
        adapted = with_adapter(readout.network)
        run = fingerprint([readout.identity, question.key, [(each.ids, each.example.right) for each in lessons]])
        _fit(adapted, _batches(lessons), readout.max_tokens, _Checkpoint(checkpoint, run), report)
        base = str(folder.resolve()) if Path(place).expanduser().is_dir() else place
        stored = options.model_dump(exclude_unset=True)
        save_adapter(adapted, Manifest(base=base, base_weights=readout.weights, options=stored), out)
        checkpoint.unlink()


def _lessons(
    readout: Readout, shortlist: int | None, question: Question, states: Sequence[str], labels: Sequence[str]
) -> list[_Lesson]:
    """Each row's prompt, exactly as it will be at inference."""
    lessons, shortlisted = [], Shortlisted(readout, shortlist)
    for state, label in zip(states, labels, strict=True):
        short = shortlisted.narrowed(state, question, shortlist)
        asked = readout.encode_question(short)
        start, whole = readout.encode_state(state, asked)
        if whole and label in short.answers:
            example = Example(state, short.answers, [short.answers.index(label)], ordered=question.type == "score")
            lessons.append(_Lesson(start + asked.ids, asked, example))
    return lessons


def _batches(lessons: list[_Lesson]) -> list[list[_Lesson]]:
    """Shuffles the lessons into batches, the same in every run. If there are few lessons, there are more epochs."""
    epochs, shuffler = max(_EPOCHS, _FEWEST_STEPS * _BATCH // len(lessons)), random.Random(0)
    rows = [lesson for _ in range(epochs) for lesson in shuffler.sample(lessons, len(lessons))]
    return [rows[at : at + _BATCH] for at in range(0, len(rows), _BATCH)]


def _fit(
    adapted: Any, batches: list[list[_Lesson]], longest: int, checkpoint: "_Checkpoint", report: Callable[[str], None]
) -> None:
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer, steps, losses = torch.optim.AdamW(weights, weight_decay=0.0), len(batches), []
    if done := checkpoint.restore(optimizer):
        report(f"Resuming after step {done} of {steps}.")
    for step, batch in enumerate(batches[done:], done + 1):
        optimizer.zero_grad()
        for lesson in batch:  # one at a time: a prompt is long enough to keep a CPU busy, and memory stays small
            cost = _cost(adapted, lesson, longest)
            (cost / len(batch)).backward()
            losses.append(cost.item())
        torch.nn.utils.clip_grad_norm_(weights, 1.0, error_if_nonfinite=True)
        optimizer.param_groups[0]["lr"] = _RATE * min(step / (_WARM_UP * steps), (steps + 1 - step) / steps)
        optimizer.step()
        checkpoint.save(optimizer, step)
        if step % max(1, steps // _REPORTS) == 0 or step == steps:
            report(f"Step {step} of {steps}: loss {sum(losses) / len(losses):.3f}")
            losses.clear()


def _cost(adapted: Any, lesson: _Lesson, longest: int) -> torch.Tensor:
    """The loss over the allowed answers, plus a term that moves the rest of the vocabulary's probability to them."""
    last = len(lesson.ids) - 1
    padded = (lesson.ids + [0] * (-len(lesson.ids) % _PAD_TO))[:longest]  # no token sees those after it
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16()):
        [logits] = adapted(torch.tensor([padded]), use_cache=False, logits_to_keep=torch.tensor([last])).logits
    scores = lesson.asked.log_chances(logits[0 if len(logits) == 1 else last])  # some architectures keep them all
    return loss(scores[None], [lesson.example]) - scores.logsumexp(0)


@dataclass(frozen=True)
class _Checkpoint:
    """The weights in training and the optimiser's state, as safetensors."""

    file: Path
    run: str  # identifies the model and the rows

    def save(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        tensors: dict[str, torch.Tensor] = {}
        for at, weight in enumerate(optimizer.param_groups[0]["params"]):
            state = {"weight": weight.detach(), **optimizer.state[weight]}
            tensors |= {f"{at}.{name}": value for name, value in state.items()}
        draft = self.file.with_name(f"{self.file.name}.part")
        draft.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, draft, {"run": self.run, "step": str(step)})
        os.replace(draft, self.file)

    def restore(self, optimizer: torch.optim.Optimizer) -> int:
        """The number of steps done: none if the file is missing, damaged or another run's."""
        try:
            with safe_open(self.file, "pt") as opened:
                saved = opened.metadata() or {}
        except (OSError, SafetensorError):
            return 0
        if saved.get("run") != self.run:
            return 0
        tensors = load_file(self.file)
        for at, weight in enumerate(optimizer.param_groups[0]["params"]):
            weight.data.copy_(tensors[f"{at}.weight"])
            optimizer.state[weight] = {n: tensors[f"{at}.{n}"].clone() for n in _ADAM_STATE if f"{at}.{n}" in tensors}
        return int(saved["step"])
