"""Removes secrets from all that leaves the guard: the log, events, reasons and the judge's prompt."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from guardrail._util.hashing import fingerprint
from guardrail._util.text import encodable
from guardrail.redact.names import LONGEST_NAME, Secrecy, is_secret, words_in
from guardrail.redact.search import Search
from guardrail.redact.values import Span

REDACTED = "[redacted]"

_MAX_NESTING = 100
_SHORTEST_ECHO = 6  # a shorter secret is removed where it is found, but not hunted elsewhere
_MOST_ECHOES = 100  # further ones are hunted as whole words only
_WORD = re.compile(r"[^\s\"'`=:,;()\[\]{}]+")
# Hunting these stock values would hide the names of programs and databases, and protect nothing.
_STOCK = frozenset("password secret postgres mariadb example default testing changeme rabbitmq redacted".split())
_LABELS = frozenset(["name", "key", "parameterkey", "variable", "header", "field", "label", "selector", "element"])
_CONTENTS = frozenset(["value", "values", "parametervalue", "text", "data", "stringdata"])
_SAMPLES = ("default", "example", "examples", "const", "enum")
_DESCRIBES = re.compile(r"(?:name|type|kind|id|description|path|file|region|url|host|user|domain)$", re.I)


class Redactor:
    """Makes a copy of a JSON value without secrets. One that is found anywhere in it is removed everywhere in it.

    `fields` are further names whose values are removed, and `patterns` further shapes, in RE2's syntax.
    """

    def __init__(self, fields: Sequence[str] = (), patterns: Sequence[str] = ()) -> None:
        self._search = Search(fields, patterns)

    def __call__(self, value: Any) -> Any:
        first = _Copier(self._search, set())
        copy = first.copy(value)
        spellings = {form for secret in first.found for form in (secret, secret.replace("\\", ""))}
        echoes = {secret for secret in spellings if len(secret) >= _SHORTEST_ECHO and secret.lower() not in _STOCK}
        return _Copier(self._search, echoes).copy(value) if echoes else copy

    def identifier(self, name: str | None) -> str | None:
        """An agent's, conversation's or call's name as it may be stored: a pseudonym, if it holds a secret."""
        return pseudonym(name) if name and any(self._search.spans(encodable(name))) else name


redact = Redactor()


def pseudonym(name: str) -> str:
    """Hides a name, and keeps it apart from all others."""
    return name if name.startswith(REDACTED + "#") else f"{REDACTED}#{fingerprint(name)}"


class _Copier:
    """One pass over a value. It removes the secrets that it finds, and the `echoes` that an earlier pass found."""

    def __init__(self, search: Search, echoes: set[str]) -> None:
        self._search, self._echoes = search, echoes
        self._longest = sorted(echoes, key=lambda echo: (-len(echo), echo))[:_MOST_ECHOES]
        self._copies: dict[tuple[int, Secrecy], tuple[Any, Any]] = {}  # an original keeps its id while it is held
        self.found: set[str] = set()

    def copy(self, value: Any, secrecy: Secrecy = Secrecy.NONE, depth: int = 0) -> Any:
        if isinstance(value, str):
            return self._hide(value) if secrecy and is_secret(value, secrecy) else self._text(value)
        if isinstance(value, int | float) and not isinstance(value, bool):
            is_hidden = secrecy >= Secrecy.PASSWORD or (secrecy is Secrecy.TOKEN and abs(value) >= 100)
            is_quotable = abs(value) < 1e100 and len(str(value)) >= _SHORTEST_ECHO
            if is_hidden or (is_quotable and self._text(str(value)) != str(value)):
                return self._hide(str(value)) if is_quotable else REDACTED
        elif isinstance(value, dict | list | tuple):
            value = self._container(value, secrecy, depth + 1) if depth < _MAX_NESTING else REDACTED
        return REDACTED if secrecy is Secrecy.FIELD else value

    def _container(self, value: Any, secrecy: Secrecy, depth: int) -> Any:
        """Copies a map or a list once, however often it appears. Where it holds itself, the copy has REDACTED."""
        if (identity := (id(value), secrecy)) not in self._copies:
            self._copies[identity] = value, REDACTED
            copy = (self._map if isinstance(value, dict) else self._list)(value, secrecy, depth)
            self._copies[identity] = value, copy
        return self._copies[identity][1]

    def _map(self, value: Any, inherited: Secrecy, depth: int) -> dict[Any, Any]:
        copy: dict[Any, Any] = {}
        for key, item in value.items():
            name = str(key)
            secrecy, is_identifier, is_harmless = self._search.key(name)
            if inherited and (inherited is Secrecy.FIELD or not _DESCRIBES.search(name[-20:])):
                secrecy = max(secrecy, inherited)
            if name.lower() in _CONTENTS:
                secrecy = max(secrecy, self._labelled(value))
            may_change = isinstance(key, str) and (self._echoes or not is_harmless)
            if may_change and (shown := self._text(key, is_key=True)) != key:
                key = shown if shown not in copy else f"{shown} {len(copy)}"
            if name == "properties" and not secrecy and isinstance(item, dict) and value.get("type") == "object":
                copy[key] = {self.copy(own): self._schema(str(own), schema, depth) for own, schema in item.items()}
                continue
            if name == "arguments" and isinstance(item, dict) and _handles_secrets(value.get("tool")):
                hidden = (own for own in item if str(own).lower() in _CONTENTS)
                item = item | {own: self.copy(item[own], Secrecy.PASSWORD, depth) for own in hidden}
            if not secrecy and is_identifier and (ids := self._identifiers(item)):
                copy[key] = ids
                continue
            copy[key] = self.copy(item, secrecy, depth)
        return copy

    def _identifiers(self, value: Any) -> str | list[str] | None:
        """A copy of one identifier or a list of them, which stay even if they look generated."""
        if isinstance(value, list) and all(isinstance(item, str) and not item.startswith("-") for item in value):
            return [self._text(item, guesses=" " in item) for item in value]
        return self._text(value, guesses=" " in value) if isinstance(value, str) else None

    def _labelled(self, value: Mapping[Any, Any]) -> Secrecy:
        """How secret the `value` is in `{"name": "API_KEY", "value": ...}`."""
        if value.get("kind") == "Secret":
            return Secrecy.PASSWORD
        labels = (item for key, item in value.items() if str(key).lower() in _LABELS)
        return max(map(self._named_by, labels), default=Secrecy.NONE)

    def _schema(self, name: str, schema: Any, depth: int) -> Any:
        """A parameter called `password` is only described. Its default is a secret all the same."""
        secrecy = self._search.secrecy_of(name)
        if not isinstance(schema, dict):
            return self.copy(schema, secrecy, depth)
        samples = {key: self.copy(schema[key], secrecy, depth) for key in _SAMPLES if key in schema}
        described = self.copy(schema, Secrecy.NONE, depth)
        return described | samples if isinstance(described, dict) else described

    def _list(self, items: Any, inherited: Secrecy, depth: int) -> list[Any]:
        if all(isinstance(item, str) for item in items) and any(item.startswith("-") for item in items):
            self._text(" ".join(items))  # the words of a command: what is found there is removed as an echo
        copy, named = [], Secrecy.NONE
        for item in items:
            is_flag = isinstance(item, str) and item.startswith("--")
            if isinstance(item, list | tuple) and len(item) == 2 and (pair := self._named_by(item[0])):
                copy.append([self.copy(item[0], inherited, depth), self.copy(item[1], max(pair, inherited), depth)])
            else:
                copy.append(self.copy(item, inherited if is_flag else max(named, inherited), depth))
            named = self._named_by(item) if is_flag and "=" not in item else Secrecy.NONE
        return copy

    def _named_by(self, name: Any) -> Secrecy:
        return self._search.secrecy_of(name) if isinstance(name, str) and len(name) <= LONGEST_NAME else Secrecy.NONE

    def _hide(self, secret: str) -> str:
        self.found.add(secret)
        self._text(secret)  # `Bearer abc` is also hunted as `abc`
        return REDACTED

    def _text(self, text: str, *, is_key: bool = False, guesses: bool = True) -> str:
        if not text.isascii():
            text = encodable(text)
        spans, guessed = self._search.spans(text)
        if spans:
            self.found.update(text[start:end] for start, end in spans)
        if guesses:
            spans += guessed
        if self._echoes and not (is_key and text.replace("_", "").isalpha()):  # callers look values up by such keys
            spans += tuple(self._echoes_in(text))
        return _without(text, spans) if spans else text

    def _echoes_in(self, text: str) -> Iterator[Span]:
        for echo in self._longest:
            end = 0
            while (start := text.find(echo, end)) >= 0:
                yield start, (end := start + len(echo))
        if len(self._echoes) > _MOST_ECHOES:
            yield from (word.span() for word in _WORD.finditer(text) if word[0] in self._echoes)


def _handles_secrets(tool: Any) -> bool:
    return isinstance(tool, str) and not {"secret", "secrets", "credential", "password"}.isdisjoint(words_in(tool))


def _without(text: str, spans: Iterable[Span]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join([*pieces, text[position:]])
