"""Preparing text for the prose model, which pays for every token."""

import re

_NOISE = re.compile(r'\x1b\[[0-9;]*[A-Za-z]|\\[ntr]|[\\"`*]')
_REPEATED_MARK = re.compile(r"([^\w\s]|_)\1{2,}")
_IDENTIFIER = re.compile(r"\b(?=[a-f-]{0,8}\d)[0-9a-f][0-9a-f-]{7,}\b")


def condense(text: str) -> str:
    """The text on one line, without colour codes, quoting, rulers, hashes and long numbers."""
    text = _REPEATED_MARK.sub(r"\1", _NOISE.sub(" ", text))
    return " ".join(_IDENTIFIER.sub("0", text).split())


def both_ends(text: str, limit: int) -> str:
    """The text, or its start and end where it has more than `limit` characters."""
    return text if len(text) <= limit else f"{text[: limit // 2]} {text[-(limit // 2) :]}"
