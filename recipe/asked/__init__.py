"""Training rows and the threshold for the question whether the user asked for a call."""

import random
from collections.abc import Iterator
from pathlib import Path

from recipe.asked.example import Example
from recipe.asked.recorded import recorded_examples
from recipe.asked.written import written_examples
from recipe.data import Row

_REPEATS_OF_RECORDED = 3  # of a real request: there are few


def examples(data: Path | None) -> list[Example]:
    """Each distinct pair of a question and a state, once."""
    every = [*recorded_examples(data, random.Random(0)), *written_examples(random.Random(0))]
    return list({(each.action.question, each.exchange): each for each in every if each.exchange}.values())


def rows(data: Path | None) -> Iterator[Row]:
    """What the joint model is trained on. Held-out projects, families and frames are left to set the threshold."""
    for example in examples(data):
        if not example.is_held_out:
            row = {"question": example.action.question, "state": str(example.exchange), "answer": example.asked}
            is_real_request = example.asked and not example.group.startswith("written/")
            yield from [row] * (_REPEATS_OF_RECORDED if is_real_request else 1)
