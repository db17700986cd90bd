"""What is known about the objects that PowerShell passes around."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Literal, Protocol

from guardrail.calls.parts import Stream, Word, Words
from guardrail.calls.shell.words import join

UNKNOWN = Word("$value", resolved=False)
_VARIABLE = re.compile(r"\$(?!value\b)[A-Za-z]\w*")
_MAX_SOURCES = _MAX_KEYS = 50
_MAX_CHOICES = 20
_NO_ORIGIN = Stream()

Kind = Literal[
    "text",  # or anything else that is only data
    "table",
    "block",
    "file",  # its word is a path, or a pattern that covers the files for which it stands
    "environment",  # its word is a pattern for the variables' names
    "process",  # its word is the name that it was found by
    "name",  # the name of a file or a variable
    "extension",
    "match",  # a condition on an item's name; its word is a pattern for the names that pass
    "type",  # its word is the type's name
    "object",  # of a .NET or COM type that can act outside the process; `origin` names the type
]


class Fields(tuple[tuple[str, "Values"], ...]):
    """A table's entries. They compare by identity, because comparing nested tables can take exponential time."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


_NO_FIELDS = Fields()


@dataclass(frozen=True, slots=True)
class Value:
    """One object, or any number of unknown ones."""

    word: Word = UNKNOWN
    kind: Kind = "text"
    origin: Stream = _NO_ORIGIN  # the commands and files that its unknown content comes from
    fields: "Fields" = _NO_FIELDS
    run: "Runnable | None" = None
    in_list: bool = False
    choices: "Values" = ()  # of an unknown text: all that it can be, where that is known
    tested: tuple[str, bool] | None = None  # of a condition: the path that it tests, and whether true means it exists

    def field(self, name: str) -> "Values | None":
        return next((values for key, values in reversed(self.fields) if key.lower() == name.lower()), None)


Values = tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class Argument:
    """A value (`name` is empty), `-Name` (`values` is None), or `-Name:value`."""

    name: str
    values: Values | None
    has_commas: bool = False  # a program gets `a,b` as one word


Arguments = tuple[Argument, ...]


class Runnable(Protocol):
    def __call__(self, piped: Values, arguments: Arguments, is_own: bool = False) -> Values:
        """Runs a script block. With `is_own`, the variables that it sets are its own."""


NUMBER = Value(Word("10", resolved=False))  # an unknown number or truth value, as the model is shown any number
TRUE, FALSE = Value(Word("True")), Value(Word("False"))


def text(content: str) -> Values:
    return (Value(Word(content)),)


def words_in(values: Iterable[Value]) -> Words:
    return tuple(value.word for value in values)


def as_word(values: Values, separator: str = " ") -> Word:
    return join(words_in(values), separator)


def as_text(values: Values) -> Word:
    """The values as a piece of a longer text. An unknown number is not shown as 10, since it may name a file."""
    return join((UNKNOWN if value.word == NUMBER.word else value.word for value in values), " ")


def as_list(values: Values) -> Values:
    return values if len(values) != 1 else (replace(values[0], in_list=True),)


def origin_of(values: Values) -> Stream:
    origins = [value.origin for value in values[:_MAX_SOURCES]]
    makers = tuple(dict.fromkeys(maker for origin in origins for maker in origin.makers))
    sources = tuple(dict.fromkeys(source for origin in origins for source in origin.sources))
    return Stream(makers[:_MAX_SOURCES], sources=sources[:_MAX_SOURCES])


def variables_in(values: Iterable[Value]) -> list[str]:
    """The unknown variables that would show if the values were printed."""
    inner = (item for value in values for item in (value, *(each for _, field in value.fields for each in field)))
    names = (name for value in inner if not value.word.resolved for name in _VARIABLE.findall(value.word.text))
    return list(dict.fromkeys(names))[:_MAX_SOURCES]


def made_from(values: Values) -> Values:
    """Something unknown that is worked out from the values. It keeps their origin, and the variables in them."""
    origin = origin_of(values)
    name = "".join(variables_in(values)) or (f"$({'|'.join(origin.makers)})" if origin.makers else UNKNOWN.text)
    return (Value(Word(name, resolved=False), origin=origin),)


def combined(word: Word, parts: Values) -> Value:
    """Text that is put together from the parts."""
    return Value(word, origin=origin_of(parts))


def concatenated(pieces: list[Values]) -> Values:
    return (combined(join(map(as_text, pieces)), tuple(value for values in pieces for value in values)),)


def one_of(values: Values) -> Values:
    """An unknown value that is one of these. A few texts or files are kept as its choices."""
    [unknown], choices = made_from(values), tuple(dict.fromkeys(possible(values)))
    are_kept = len(choices) <= _MAX_CHOICES and all(value.kind in ("text", "file", "name") for value in choices)
    return (replace(unknown, choices=choices) if are_kept else unknown,)


def possible(values: Values) -> Values:
    """The values, with each one's choices in its place."""
    return tuple(each for value in values for each in value.choices or (value,))


def with_choices(operands: list[Values], work_out: Callable[[list[Values]], Values]) -> Values:
    """Works out a text from the operands, and again for each combination of their choices."""
    result = work_out(operands)
    if len(result) != 1 or not any(len(values) == 1 and values[0].choices for values in operands):
        return result
    options = [[(each,) for each in possible(values)] if len(values) == 1 else [values] for values in operands]
    if len(operands) > _MAX_CHOICES or prod(map(len, options)) > _MAX_CHOICES:
        return result
    return (replace(result[0], choices=tuple(value for each in product(*options) for value in work_out(list(each)))),)


def either(first: Values, second: Values, *, keeps_choices: bool = True) -> Values:
    """One of the two, and it is not known which."""
    if first == second:
        return first
    if len(first) == 1 == len(second) and first[0].kind == "table" == second[0].kind:
        keys = dict.fromkeys(key for key, _ in (*first[0].fields, *second[0].fields))
        pairs = ((key, first[0].field(key) or (), second[0].field(key) or ()) for key in keys)
        fields = ((key, other if not one or one == other else made_from(one + other)) for key, one, other in pairs)
        return (replace(first[0], fields=Fields(fields)),) if len(keys) <= _MAX_KEYS else made_from(first + second)
    if not first or second[: len(first)] == first:  # nothing, or a list that has grown
        return tuple(replace(value, word=Word(value.word.text, resolved=False)) for value in second)
    return one_of(first + second) if keeps_choices else made_from(first + second)


def as_stream(values: Values) -> Stream:
    """The values as a program's input, or as a file's content."""
    if len(values) == 1 and values[0].origin.file:
        return values[0].origin
    origin = origin_of(values)
    if any(value.kind == "file" for value in values):
        return Stream(("ls",), names=words_in(values))
    if origin.makers or any(value.kind != "text" or UNKNOWN.text in value.word.text for value in values):
        return replace(origin, makers=origin.makers or ("powershell",))
    return Stream(("echo",), as_word(values, "\n").text + "\n") if values else Stream()


def from_stream(output: Stream) -> Values:
    if output.text is not None and output.file is None:
        return (Value(Word(output.text.rstrip("\n"), "$" not in output.text)),) if output.text else ()
    if output.names:
        return tuple(Value(name, "file") for name in output.names)
    return (Value(Word(f"$({'|'.join(output.makers).replace('$', '')})", resolved=False), origin=output),)
