"""`guardrail train --full`: changes the model itself, on four fifths of the lessons. The rest judge it."""

import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from guardrail._util.extras import require
from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError
from guardrail.gates import Gate
from guardrail.gates.selection import slot_folder
from guardrail.learning import Report
from guardrail.learning.lessons import Lesson, letters_of
from guardrail.models.calibrated import PROGRAMS_FILE, WORDS_FILE
from guardrail.models.kinds import Kind
from guardrail.models.ngrams import TABLES
from guardrail.models.slot import TOKENIZER_FILE
from guardrail.models.store import Store
from guardrail.models.text import WindowTokenizer, slot_texts
from guardrail.models.untuned import keep_untuned

_FEWEST = 20
_EPOCHS, _BATCH, _RATE, _ANCHOR = 4, 32, 1e-4, 0.5
_MOST_SLOTS = 100


def fine_tune(
    source: str, gate: Gate[Any], lessons: list[Lesson], store: Store, report: Report
) -> tuple[str, list[Lesson]]:
    """Trains the model, and returns its name in the store with the lessons that it has not seen.

    A run that was interrupted goes on from its checkpoint.
    """
    require("torch", "train")
    held_out = {id(lesson.row) for lesson in lessons if _is_held_out(lesson)}
    unseen, taught = ([each for each in lessons if (id(each.row) in held_out) == out] for out in (True, False))
    if len(taught) < _FEWEST or not unseen:
        raise ModelError(f"--full needs more labels for `{gate.name}` than {len(taught)}. Leave it out.")
    if (kind := Kind.of(source)) and not (kind.takes_lora and gate.fixed_question):
        raise ModelError(f"--full trains a slot model, or LoRA on `readout:` for a fixed question; not {source}.")
    run = fingerprint([source, gate.name, [(lesson.state, lesson.question.key, lesson.right) for lesson in taught]])
    checkpoint = store.path / f".checkpoint-{run}"

    def write(folder: Path) -> None:
        if kind:
            from guardrail.learning.neural.lora import train_lora

            states, labels = [lesson.state for lesson in taught], [lesson.right[-1] for lesson in taught]
            train_lora(source.partition(":")[2], taught[0].question, states, labels, folder, checkpoint, report)
        else:
            start = slot_folder(source, gate.name)
            _train_slots(start, taught, folder, checkpoint, report)
            if gate.has_parts:
                effects = ((lesson.state, effect) for lesson in taught for effect in lesson.right)
                keep_untuned(start, folder / start.name, effects)

    name = store.add_folder(f"bases/{run}", write)
    checkpoint.unlink(missing_ok=True)
    return f"lora:{name}" if kind else name, unseen


def _is_held_out(lesson: Lesson) -> bool:
    """Picks a fifth of the lessons, in such a way that near-duplicates stay together."""
    return zlib.crc32(letters_of(lesson.state).encode(errors="replace")) % 5 == 0


def _train_slots(start: Path, lessons: Sequence[Lesson], out: Path, checkpoint: Path, report: Report) -> None:
    from guardrail.learning.neural.export import export
    from guardrail.learning.neural.fit import Example, Scorer, fit
    from guardrail.learning.neural.restore import restore

    (network, manifest), random = restore(start), Random(0)
    network.encoder.transformer.embeddings.requires_grad_(False)  # words that the labels lack keep their place

    def example(lesson: Lesson) -> Example:
        texts = dict(zip(lesson.question.answers, slot_texts(lesson.question), strict=True))
        wrong = [answer for answer in texts if answer not in lesson.right]
        shown = {*lesson.right, *random.sample(wrong, min(len(wrong), _MOST_SLOTS))}
        answers = [answer for answer in texts if answer in shown]
        right = [answers.index(answer) for answer in lesson.right]
        return Example(lesson.state, [texts[a] for a in answers], right, ordered=lesson.question.type == "score")

    batches = []
    for _ in range(_EPOCHS):
        examples = [example(lesson) for lesson in random.sample(lessons, len(lessons))]
        batches += [examples[at : at + _BATCH] for at in range(0, len(examples), _BATCH)]
    tokenizer = WindowTokenizer(start.parent / TOKENIZER_FILE, manifest.window, manifest.max_windows)
    fit(Scorer(network, tokenizer, _ANCHOR), batches, _RATE, checkpoint, report)
    report("exporting to ONNX")
    shutil.copy(start.parent / TOKENIZER_FILE, out)
    export(network, out / start.name, manifest.window, manifest.max_windows)
    for file in filter(Path.exists, (*start.glob(TABLES), start / PROGRAMS_FILE, start / WORDS_FILE)):
        shutil.copy(file, out / start.name)
