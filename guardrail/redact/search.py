"""Finds the secrets in one text. RE2 does the searching, because it takes linear time whatever the pattern."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import re2

from guardrail.redact.forms import FORMS, Form, named_forms
from guardrail.redact.generated import GENERATED_LEAD, generated
from guardrail.redact.names import LONGEST_NAME, STEMS, Secrecy, is_identifier, secrecy_of, words_in
from guardrail.redact.values import Lead, Span

_LONGEST_SHORT, _LONGEST_CACHED = 200, 200_000
_MOST_MATCHES = 1_000  # of a user's pattern. Each search is linear, but may read to the end of the text
_QUIET = re2.Options()
_QUIET.log_errors = False
_GUESS = Form(GENERATED_LEAD, generated)


class Spans(NamedTuple):
    """The places of the secrets in a text. They may overlap."""

    known: tuple[Span, ...]  # by a name, a position or a shape
    guessed: tuple[Span, ...]  # only by looking generated


class Key(NamedTuple):
    """What a key of a JSON object says, which is the same wherever it appears."""

    secrecy: Secrecy  # of its value
    is_identifier: bool  # whether its value identifies something
    is_harmless: bool  # whether the key's own text is sure to hold no secret


def checked_pattern(pattern: str) -> str:
    try:
        matches_nothing = re2.compile(pattern, _QUIET).search("")
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"{cause}. Patterns have RE2's syntax, without look-around or back-references") from None
    if matches_nothing:
        raise ValueError("this pattern matches empty text; write `+` for `*`")
    return pattern


def checked_field(field: str) -> str:
    if not words_in(field) or len(field) > LONGEST_NAME or "*" in field:
        raise ValueError(f"a field is a name without wildcards: at least a letter, and {LONGEST_NAME} at most")
    return field


class Search:
    def __init__(self, fields: Sequence[str], patterns: Sequence[str]) -> None:
        names = tuple("".join(words_in(checked_field(field))) for field in fields)
        self._secrecy_of = lru_cache(4096)(partial(secrecy_of, fields=names))
        self._cached_key = lru_cache(4096)(self._key)
        self._forms = [_GUESS, *FORMS, *named_forms("|".join([STEMS, *("[-_. ]?".join(name) for name in names)]))]
        self._patterns = [re2.compile(checked_pattern(pattern), _QUIET) for pattern in patterns]
        self._compiled = lru_cache(None)(partial(re2.compile, options=_QUIET))
        self._cached = lru_cache(4096)(self._spans)  # keys, paths and tool names repeat
        self._cached_long = lru_cache(8)(self._spans)  # so does the task, in every step

    def secrecy_of(self, name: str) -> Secrecy:
        return self._secrecy_of(name[-LONGEST_NAME:])

    def key(self, name: str) -> Key:
        return self._cached_key(name) if len(name) <= _LONGEST_SHORT else self._key(name)

    def _key(self, name: str) -> Key:
        is_harmless = name.isascii() and not any(self.spans(name))
        return Key(self.secrecy_of(name), is_identifier(name[-LONGEST_NAME:]), is_harmless)

    def spans(self, text: str) -> Spans:
        """Where the secrets are."""
        if len(text) > _LONGEST_CACHED:
            return self._spans(text)
        return self._cached(text) if len(text) <= _LONGEST_SHORT else self._cached_long(text)

    @cached_property
    def _leads(self) -> Any:
        """Tells in one pass which forms a text holds. Most hold none, and most forms are never compiled."""
        leads = re2.Set.SearchSet(_QUIET)
        for form in self._forms:
            leads.Add(form.trigger or form.lead)
        leads.Compile()
        return leads

    def _spans(self, text: str) -> Spans:
        forms = [self._forms[at] for at in self._leads.Match(text) or ()]
        guessed = tuple(self._read(_GUESS, text)) if _GUESS in forms else ()
        spans = [span for form in forms if form is not _GUESS for span in self._read(form, text)]
        for pattern in self._patterns:
            matches = list(islice(pattern.finditer(text), _MOST_MATCHES + 1))
            spans += (match.span() for match in matches)
            spans += ((match.start(), len(text)) for match in matches[_MOST_MATCHES:])
        return Spans(tuple((start, end) for start, end in spans if start < end), guessed)

    def _read(self, form: Form, text: str) -> Iterator[Span]:
        pattern, taken = self._compiled(form.lead), 0
        for match in pattern.finditer(text):
            name = match[1] if pattern.groups else ""
            secrecy = self.secrecy_of(name) if name else form.secrecy
            if secrecy and match.end() > taken:
                for span in form.read(Lead(text, match.start(), match.end(), name, secrecy)):
                    yield span
                    taken = span[1]
