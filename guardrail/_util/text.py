"""Turning values and names into text, and showing other people's text safely."""

import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_JOINERS_AND_MARKS = "\u00ad\u061c\u200b\u200c\u200d\u200e\u200f\u2060"


def as_text(value: Any) -> str:
    """Returns text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def decoded(content: bytes, errors: str = "strict") -> str:
    """A file's text, saved as UTF-8 or, as Windows PowerShell does, as UTF-16."""
    return content.decode(json.detect_encoding(content), errors)


def encodable(text: str) -> str:
    """Replaces lone surrogates, which tokenizers, databases and HTTP clients reject."""
    return text.encode(errors="replace").decode()


def name_in_words(name: str) -> str:
    """Turns `getUser_by-id` into `get user by id`."""
    return " ".join(re.split(r"[\s_.\-/]+", _CAMEL_HUMP.sub(" ", name))).strip().lower()


def printable(text: str) -> str:
    """Writes control characters as escapes, so that the text cannot move a terminal's cursor or reorder a line.

    Spaces of every width stay. So do joiners and direction marks beside a visible character that is not ASCII, because
    Persian, Hebrew and emoji need them. Elsewhere they could only hide something.
    """

    def stays(at: int, character: str) -> bool:
        if character in _JOINERS_AND_MARKS:
            return any(near.isprintable() and not near.isascii() for near in text[max(at - 1, 0) : at + 2])
        return unicodedata.category(character) == "Zs"

    return "".join(
        c if c.isprintable() or stays(at, c) else c.encode("unicode_escape").decode() for at, c in enumerate(text)
    )


def shorten(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def brief(step: Mapping[str, Any]) -> str:
    """A step, given as JSON, in one line."""
    arguments = step.get("arguments")
    if isinstance(arguments, dict) and isinstance(arguments.get("command"), str):
        text = arguments["command"]
    elif "tool" in step:
        text = f"{step['tool']} {as_text(arguments or '')}"
    else:
        text = as_text(step.get("request") or step.get("message") or step.get("state") or "")
    return shorten(text + (f" -> {as_text(step['result'])}" if step.get("result") is not None else ""), 100)
