"""How a readout words its prompt, and what it makes of the next token's probabilities."""

import logging
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Annotated

from pydantic import Field

from guardrail._util.events import emit
from guardrail._util.text import encodable
from guardrail.models import Reading
from guardrail.models.kinds.options import Dtype, Options
from guardrail.models.kinds.scoring import as_scores
from guardrail.questions import Array, Question

VERSION = "readout-1"  # part of every readout's identity: other words give other scores
LETTERS = [letter for letter in ascii_uppercase if letter != "I"]  # "I" also starts "I cannot"

_MOST_REPEATED = 12  # small models keep to the answers better when the last line repeats them


class ReadoutOptions(Options):
    min_mass: Annotated[float, Field(ge=0, le=1)] = 0.5


class LocalOptions(ReadoutOptions):
    """The options of a causal model that runs in this process."""

    spellings: Annotated[int, Field(ge=1, le=4)] = 4
    max_tokens: Annotated[int, Field(ge=64)] = 2048
    dtype: Dtype = "float32"


def words(question: Question) -> Sequence[str]:
    """Returns what a model would write for each answer."""
    return ("no", "yes") if question.type == "noul" else question.answers


def about(state: str) -> str:
    """Returns the prompt's first half. The state comes first so that several questions can share it."""
    return f'Text:\n"""\n{encodable(state)}\n"""'


def asking(question: Question, codes: Sequence[str] | None = None) -> str:
    """Returns the prompt's second half. `codes` stand in for answers that begin with the same token."""
    names = words(question)
    marks = [f"{code}." for code in codes] if codes else ["-"] * len(names)
    lines = [
        f"{mark} {name}: {text}" if text else f"{mark} {name}"
        for mark, name, text in zip(marks, names, question.descriptions.values(), strict=True)
    ]
    choices = codes or names
    reply = f": {', '.join(choices)}" if len(choices) <= _MOST_REPEATED else " from the list"
    return encodable("\n".join([f"\n\n{question.wording}", *lines, f"\nAnswer with one word{reply}."]))


def reading_of(chances: Array, whole: bool, tokens: int, options: ReadoutOptions) -> Reading:
    """`chances` are shares of the whole vocabulary, so `exp(scores)` sums to the probability on allowed answers."""
    mass = float(chances.sum())
    emit(logging.DEBUG, "readout", mass=mass)
    doubt = None if mass > options.min_mass else f"only {mass:.0%} of its probability fell on the allowed answers"
    return Reading(as_scores(chances), whole, True, tokens, doubt=doubt)
