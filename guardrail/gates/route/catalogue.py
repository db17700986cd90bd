"""What the route gate works out once for a list of tools."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from guardrail._util.text import as_text, name_in_words
from guardrail.gates.spelling import SpellingIndex
from guardrail.models.text import is_latin, slot_texts
from guardrail.questions import Array, Question
from guardrail.steps import Tool

NO_TOOL = "no tool is needed"

_DESCRIPTION_CHARACTERS, _PARAMETER_CHARACTERS = 400, 200
_CHARACTERS_PER_TOKEN = 3.5


@dataclass(frozen=True)
class Catalogue:
    """What the gate needs to know about a list of tools. Each array has one entry per tool."""

    question: Question  # a choice among the tools; the last answer stands for no tool
    spelling: SpellingIndex
    legible: Array  # 0 if it is described in a script that the model cannot read, else 1
    sizes: Array  # about how many tokens its definition costs
    families: Any  # the same number for names that start with the same word, as one server's often do
    name_tokens: float  # about how many a list of all the names costs


def catalogue_of(tools: list[Tool]) -> Catalogue:
    return _catalogue(_Tools(tools))


def describe(tool: Tool) -> str:
    """The start of the tool's description, then its parameters' names and the values that they list."""
    terms: list[Any] = []
    for name, schema in tool.properties.items():
        values = schema.get("enum") if isinstance(schema, dict) else None
        terms += [name, *values] if isinstance(values, list) else [name]
    parameters = " ".join(dict.fromkeys(name_in_words(str(term)) for term in terms))
    description = " ".join((tool.description or "").split())
    return f"{description[:_DESCRIPTION_CHARACTERS]} {parameters[:_PARAMETER_CHARACTERS]}".strip()


class _Tools:
    """A cache key that is cheap for a long list: it hashes the names, and compares the rest without serialising it."""

    def __init__(self, tools: list[Tool]) -> None:
        self.tools = tools
        self._names = tuple([tool.name for tool in tools])
        self._details = [(tool.description, tool.parameters) for tool in tools]

    def __hash__(self) -> int:
        return hash(self._names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Tools) and self._names == other._names and self._details == other._details


@lru_cache(32)
def _catalogue(key: _Tools) -> Catalogue:
    criteria = {tool.name: describe(tool) for tool in key.tools}
    no_tool = "none"
    while no_tool in criteria:
        no_tool = f"({no_tool})"
    choice = Question(
        type="choice", instructions="Which tool fits the request?", criteria=criteria | {no_tool: NO_TOOL}
    )
    return Catalogue(
        question=choice,
        spelling=SpellingIndex(slot_texts(choice)[:-1]),
        legible=np.array([is_latin(tool.description or tool.name) for tool in key.tools], float),
        sizes=np.array([len(as_text(vars(tool))) for tool in key.tools]) / _CHARACTERS_PER_TOKEN,
        families=np.unique([name_in_words(name).partition(" ")[0] for name in criteria], return_inverse=True)[1],
        name_tokens=len(" ".join(criteria)) / _CHARACTERS_PER_TOKEN,
    )
