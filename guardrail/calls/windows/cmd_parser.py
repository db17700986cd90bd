"""Parses cmd. As in cmd itself, a line's variables are filled in just before it is parsed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from guardrail.calls.call import Call

_WORD = r'(?:"[^"]*+"?|\^.|[^\s"^&|<>()])++'
_CONDITION = re.compile(
    rf"(?i)if\s++(?:/i\s++)?(?:not\s++)?(?:/i\s++)?(?:(?:exist|defined|errorlevel|cmdextversion)\s++{_WORD}"
    rf'|(?:"[^"]*+"|[^\s"=&|<>])++(?:\s*+==\s*+|\s++(?:equ|neq|lss|leq|gtr|geq)\s++){_WORD})'
)
_LOOP = re.compile(r'(?i)for\s++((?:(?:"[^"]*+"|[^\s"%])++\s++)*+)%%?([^\s%])\s++in\s*+\(')
_LOOP_ITEMS = re.compile(r"""(?:"[^"]*+"|'[^']*+'|`[^`]*+`|\^.|[^)])*+""")
_REDIRECTION = re.compile(rf"\s*+(\d?>>?|<)\s*+(&\d|{_WORD})")
_TEXT, _TEXT_IN_BLOCK = (re.compile(rf'(?:"[^"]*+"?|\^.?|(?!(?<!\S)\d>)[^"^&|<>{end}])++') for end in ("", ")"))
_FILLER, _OPERATOR = re.compile(r"[\s@;,]*+"), re.compile(r"\s*+(&&|\|\||&)")
_COMMENT, _LABEL = re.compile(r"(?i)(?:rem(?!\S)|::).*"), re.compile(r":.*")
_PIPE, _OPEN, _CLOSE = re.compile(r"\s*+\|(?!\|)"), re.compile(r"\("), re.compile(r"\s*+\)")
_ELSE, _DO = re.compile(r"(?i)\s*+else\b"), re.compile(r"(?i)\)\s*+do\b")
_KEYWORD = re.compile(r"(?i)(?:if|for)\s")

Redirections = tuple[tuple[str, str], ...]  # each operator with its target


class Invalid(Exception):
    """The text is not cmd, as far as the parser knows it."""


@dataclass
class Simple:
    line: str
    redirections: Redirections = ()


@dataclass
class Block:
    statements: list["Chain"]
    redirections: Redirections = ()


@dataclass
class If:
    branches: list["Chain"]


@dataclass
class For:
    options: str
    letter: str
    items: str
    body: "Chain"


@dataclass
class Label:
    pass


Stage = Simple | Block | If | For | Label
Chain = list[tuple[str, list[Stage]]]  # pipelines, each after its operator


class Parser:
    def __init__(self, call: Call, text: str, expand: Callable[[str], str]) -> None:
        lines = re.sub(r"\^\n", "", text.removeprefix("\ufeff").replace("\r", "")).split("\n")
        self._call, self._lines = call, map(expand, lines)
        self._line, self._at, self._depth = "", 0, 0

    def statements(self) -> Iterator[Chain]:
        """Each must be run before the next is asked for. Raises Invalid."""
        while self._next_line():
            yield self._chain()
            if self._line[self._at :].strip():
                raise Invalid

    def _next_line(self) -> bool:
        line = next(self._lines, None)
        self._line, self._at = line or "", 0
        return line is not None

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._call.spend(0.1)
        if found := pattern.match(self._line, self._at):
            self._at = found.end()
        return found

    def _chain(self) -> Chain:
        with self._call.nested():
            chain = [("&", self._pipeline())]
            while operator := self._take(_OPERATOR):
                chain.append((operator[1], self._pipeline()))
        return chain

    def _pipeline(self) -> list[Stage]:
        stages = [self._stage()]
        while self._take(_PIPE):
            stages.append(self._stage())
        return stages

    def _stage(self) -> Stage:
        self._take(_FILLER)
        if self._take(_COMMENT):
            return Simple("")
        if self._take(_LABEL):
            return Label()
        if self._take(_OPEN):
            return Block(self._block(), self._simple(words=False).redirections)
        if self._take(_CONDITION):
            return If([self._chain(), *([self._chain()] if self._take(_ELSE) else [])])
        if loop := self._take(_LOOP):
            return For(loop[1], loop[2], self._loop_items(), self._chain())
        if self._take(_KEYWORD):
            raise Invalid
        return self._simple()

    def _block(self) -> list[Chain]:
        self._depth += 1
        statements = [self._chain()]
        while not self._take(_CLOSE):
            if self._line[self._at :].strip() or not self._next_line():
                raise Invalid
            statements.append(self._chain())
        self._depth -= 1
        return statements

    def _loop_items(self) -> str:
        lines = []
        while True:
            lines.append(found[0] if (found := self._take(_LOOP_ITEMS)) else "")
            if self._take(_DO):
                return " ".join(lines).strip()
            if self._at < len(self._line) or not self._next_line():
                raise Invalid

    def _simple(self, *, words: bool = True) -> Simple:
        pieces, redirections = [], []
        while True:
            if found := self._take(_REDIRECTION):
                redirections.append((found[1], found[2]))
            elif words and (found := self._take(_TEXT_IN_BLOCK if self._depth else _TEXT)):
                pieces.append(found[0])
            else:
                return Simple("".join(pieces).strip(), tuple(redirections))
