"""What the readers of task files share."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from guardrail.calls.call import Call, TooLarge
from guardrail.calls.disk import DiskFacts
from guardrail.calls.facts import MAX_TEXT_BYTES
from guardrail.calls.files import Search
from guardrail.calls.parts import Words
from guardrail.calls.paths import absolute, parent
from guardrail.calls.places import Unreadable

_MAX_SEARCHED = 5_000


@dataclass(frozen=True)
class Task:
    """A script for the shell, unless it opens with `#!`."""

    text: str
    folder: str


@dataclass
class TaskFiles:
    """The files that define one command's tasks."""

    call: Call
    cwd: str
    text_of: Callable[[str], str]
    used: list[str] = field(default_factory=list)

    def read(self, folder: str, name: str) -> str:
        """Empty if there is no such file."""
        path = within(folder, name)
        if text := self.text_of(path):
            self.used.append(path)
        return text.replace("\r\n", "\n")

    def matching(self, pattern: str) -> list[str]:
        """The files that a glob names. In a replay, those of them that were read."""
        facts = self.call.facts
        if not isinstance(facts, DiskFacts):
            return sorted(path for path in facts.scripts if fnmatchcase(path, pattern.replace("**/", "*")[:500]))
        found: list[str] = []
        with suppress(OSError, Unreadable):  # what was found until then is read
            found += Search(_MAX_SEARCHED, facts.is_built).matches(pattern, hidden=False)
        return sorted(found)

    def nearest(self, folder: str, names: Sequence[str]) -> tuple[str, str]:
        """The closest folder at or above this one that holds one of the files, and that file's text."""
        for above in self.upwards(folder):
            for name in names:
                if text := self.read(above, name):
                    return above, text
        return folder, ""

    def upwards(self, folder: str) -> Iterator[str]:
        for _ in range(20):
            yield folder
            if folder in (self.call.facts.project, parent(folder)):
                return
            folder = parent(folder)


def within(folder: str, name: str) -> str:
    return absolute(name, folder) or f"{folder}/{name}"


def split_options(words: Words, valued: str) -> tuple[dict[str, list[str]], list[str], list[str]]:
    """The options with their values, the operands, and what follows `--`. `valued` lists those that take a value."""
    options: dict[str, list[str]] = {}
    operands: list[str] = []
    takes_value, rest = valued.split(), (word.text for word in words[1:])
    for text in rest:
        name, equals, value = text.partition("=")
        if text == "--":
            break
        if not text.startswith("-"):
            operands.append(text)
        elif text[:2] in takes_value and text[2:] and name not in takes_value and text != "-ws":
            options.setdefault(text[:2], []).append(text[2:])
        else:
            options.setdefault(name, []).append(next(rest, "") if name in takes_value and not equals else value)
    return options, operands, list(rest)


def values_of(options: dict[str, list[str]], names: str) -> list[str]:
    return [value for name in names.split() for value in options.get(name, ())]


def bounded(text: str) -> str:
    if len(text) > MAX_TEXT_BYTES:
        raise TooLarge("its tasks expand to too much text")
    return text


def filled(call: Call, template: str, value_of: Callable[[str], str]) -> str:
    """The text with each `{{ expression }}` replaced."""

    def value(found: re.Match[str]) -> str:
        text = value_of(found[1].strip())
        call.spend(1, characters=len(text))
        return text

    return bounded(re.sub(r"\{\{([^{}]*+)\}\}", value, template))
