"""The values that appear whole in a message or a result, for `from`."""

import re
import string
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from guardrail.policy.conditions import canonical
from guardrail.redact import REDACTED, redact

_MOST_WORDS = 8  # in a phrase within a longer text
_MOST_PHRASES = 50_000
_MOST_CHARACTERS = 200_000
_SHORTEST_UNGUESSABLE = 15

# `12` does not stand in `3,120`, nor `ann@example.com` in `jo.ann@example.com` or `ann@example.com.other.net`.
_WORD = re.compile(r"(?:[^\s\"<>|;,()\[\]{}\u3000-\u303f\uff01-\uff20]|(?<=\d),(?=\d))+")
_LEAD = re.compile(r"(?:[^\W\d]\w*[=:](?!/))?(['`*\u2018\u201c]*)([#$€£¥]?)")  # a label, quotes and a sign
_WITHIN_WORDS = string.ascii_letters + string.digits + string.punctuation  # so that a cut leaves no half word
_TRAIL = "'`*.:!?\u2019\u201d"


def plain(value: Any) -> str:
    """Gives one spelling to values that differ only in case, in spacing, or as `50` and `50.00` do."""
    return str(canonical(" ".join(str(value).split()).casefold()))


def values_in(value: Any) -> Iterator[str]:
    """Yields every text, number and key in the value, however deep."""
    if isinstance(value, dict | list):
        for item in chain.from_iterable(value.items()) if isinstance(value, dict) else value:
            yield from values_in(item)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


def phrases_in(content: Any, echoes: Iterable[str] = ()) -> set[str]:
    """Returns the content's fields, and the words and short phrases in them. Past the limits, the longest go.

    `echoes` are the call's own arguments. They count only as whole fields, because a reply such as "nobody is called X"
    does not vouch for X. A secret is left out if it is short or only digits, since its hash could be guessed.
    """
    if sum(map(len, fields := list(values_in(content)))) > _MOST_CHARACTERS:
        content = fields = "\0".join(fields)[:_MOST_CHARACTERS].rstrip(_WITHIN_WORDS).split("\0")
    shown = dict.fromkeys(piece for field in values_in(redact(content)) for piece in field.split(REDACTED))
    with_secrets = [field for field in fields if field not in shown]
    within = chain(filter(_is_unguessable, _phrases(with_secrets, 1)), _phrases(shown, _MOST_WORDS))
    found = set(map(plain, islice(within, _MOST_PHRASES))) - set(map(plain, echoes))
    return found.union(plain(field) for field in fields if field in shown or _is_unguessable(field)) - {""}


def _is_unguessable(secret: str) -> bool:
    return len(secret) >= _SHORTEST_UNGUESSABLE and " " not in secret and any(map(str.isalpha, secret))


def _phrases(texts: Iterable[str], most_words: int) -> Iterator[str]:
    """Yields each run of up to `most_words` words, shortest first."""
    split = [(text, [_edges(word) for word in _WORD.finditer(text)]) for text in texts]
    for further in range(most_words):
        for text, words in split:
            for (starts, _), (_, ends) in zip(words, words[further:], strict=False):
                yield from (text[start:end] for start in starts for end in ends)


def _edges(word: re.Match[str]) -> tuple[set[int], set[int]]:
    """Returns the positions in the word at which a value may start, and those at which it may end."""
    lead = _LEAD.match(word[0])
    assert lead
    starts = {word.start(), word.start() + lead.end(1), word.start() + lead.end(2)}
    return starts, {word.end(), word.start() + len(word[0].rstrip(_TRAIL))}
