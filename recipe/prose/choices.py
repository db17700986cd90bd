"""Examples for the user's own `choice` questions: many lists of answers, so that the model learns to read them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from guardrail._util.text import name_in_words
from guardrail.learning.neural.fit import Batch, Example
from guardrail.models.text import slot_texts
from guardrail.questions import Question
from recipe.data import Row, question_rows
from recipe.prose.corpus import is_held_out, of_like_length, some, written

HELD_OUT = 0.2
_BATCH, _PASSES_WRITTEN = 40, 4
_OTHER = ({"other": None}, {"other": "anything else"}, {"none": "none of these"}, {"out_of_scope": None})

Labelled = tuple[Question, list[Row]]


def batches(data: Path | None, random: Random) -> Iterator[Batch]:
    yield from _among_all(some(intents(data, held_out=False), 3000, random), random)
    yield from _among_all(
        some([row for row in emotions(data, False) if row["label"] != "neutral"], 600, random), random
    )
    yield from _intent_mixtures(question_rows(data, "nlupp") * 2, random)
    for _ in range(_PASSES_WRITTEN):
        for _, rows in written_intents(held_out=False):
            yield from _among_all(rows, random)
        lists = written_choices(held_out=False)
        examples = [_example(row, question) for question, rows in some(lists, len(lists), random) for row in rows]
        yield from (examples[at : at + _BATCH] for at in range(0, len(examples), _BATCH))


def intents(data: Path | None, held_out: bool) -> list[Row]:
    return [row for row in question_rows(data, "hwu64") if is_held_out(row["group"], HELD_OUT) == held_out]


def emotions(data: Path | None, held_out: bool) -> list[Row]:
    return [row for row in question_rows(data, "goemotions") if is_held_out(row["group"], HELD_OUT) == held_out]


def written_intents(held_out: bool) -> list[Labelled]:
    sections = written("intents", held_out).values()
    return [_labelled([[label, "", *states] for label, *states in lines]) for lines in sections]


def written_choices(held_out: bool) -> list[Labelled]:
    return [_labelled(lines) for lines in written("choices", held_out).values()]


def _labelled(lines: list[list[str]]) -> Labelled:
    question = Question(type="choice", criteria={label: description for label, description, *_ in lines})
    return question, [{"state": state, "label": label} for label, _, *states in lines for state in states]


def _example(row: Row, question: Question) -> Example:
    return Example(row["state"], slot_texts(question), [question.answers.index(row["label"])])


def _among_all(rows: Sequence[Row], random: Random) -> Iterator[Batch]:
    """Each text against all the labels; some also against a few wrong ones and a catch-all."""
    if not (labels := sorted({row["label"] for row in rows})):
        return
    slots = slot_texts(Question(type="choice", criteria=dict.fromkeys(labels)))
    for group in of_like_length(rows, lambda row: len(row["state"]), _BATCH, random):
        [other] = slot_texts(Question(type="choice", criteria=random.choice(_OTHER)))
        batch = []
        for row in group:
            right = labels.index(row["label"])
            batch.append(Example(row["state"], [*slots, other], [right]))
            if random.random() < 0.05:
                batch.append(Example(row["state"], [other, *some(slots[:right] + slots[right + 1 :], 3, random)], [0]))
        yield batch


def _intent_mixtures(rows: Sequence[Row], random: Random) -> Iterator[Batch]:
    """NLU++ gives a text several simple intents. Joined, they make labels that differ in a single word."""
    labelled = [row for row in rows if len(row["label"]) > 1]
    for group in of_like_length(labelled, lambda row: len(row["state"]), _BATCH, random):
        words = {
            intent: random.choice(intent.split("_")) if intent.count("_") > 1 else intent
            for row in group
            for intent in row["label"]
        }
        mixtures = list(dict.fromkeys(frozenset(row["label"]) for row in group))
        slots = [name_in_words(" ".join(words[intent] for intent in sorted(mixture))) for mixture in mixtures]
        yield [Example(row["state"], slots, [mixtures.index(frozenset(row["label"]))]) for row in group]
