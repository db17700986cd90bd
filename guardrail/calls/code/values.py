"""What can be known about an expression without running it: its origin, and the text or path it holds."""

import re
import shlex
from dataclasses import dataclass

from guardrail.calls.parts import Word, Words, words_of
from guardrail.calls.paths import inherited_variable, is_absolute


@dataclass(frozen=True)
class Value:
    """What is known about an expression."""

    origin: str = ""  # the dotted name that it came from, such as `requests.Session.post`
    words: Words = ()  # the text or path that it holds; several for a list
    items: tuple["Value", ...] | None = None  # the elements, if it is a list
    fields: tuple[tuple[str, "Value"], ...] = ()  # the entries, if it is an object or a dict

    def field(self, *names: str) -> "Value | None":
        return next((value for name, value in self.fields if name in names), None)


def word_of(value: Value) -> Word:
    if value.origin == "sys.executable":
        return Word("python")
    return value.words[0] if value.words else Word("$value", resolved=False)


def listed(items: list[Value]) -> Value:
    return Value(words=tuple(map(word_of, items[:200])), items=tuple(items[:200]))


def formatted(template: Value, values: list[Value]) -> Value:
    """`%` and `.format`, with the values in order."""
    if not template.words:
        return Value()
    first, *rest = (Value(words=words_of(piece)) for piece in re.split(r"%[sdr]|\{\w*\}", word_of(template).text))
    fillers = [*values, *[Value()] * len(rest)]
    return joined([first, *(piece for pair in zip(fillers, rest, strict=False) for piece in pair)], "")


def quoted(word: Word) -> str:
    return shlex.quote(word.text) if word.resolved else f'"{word.text}"'


def joined(values: list[Value], separator: str) -> Value:
    words = [word_of(value) for value in values]
    if separator:  # an absolute piece starts the path afresh
        words = words[max((at for at, word in enumerate(words) if is_absolute(word.text)), default=0) :]
    origin = next((value.origin for value in values if value.origin.startswith("os.")), "")
    text = separator.join(word.text for word in words)[:10_000]
    return Value(origin, (Word(text or ".", all(word.resolved for word in words)),))


def variable(home: str, name: str) -> Value:
    value = home if name == "HOME" else inherited_variable(name, home)
    return Value("os.getenv", (Word(value) if value else Word(f"${name}", False),))
