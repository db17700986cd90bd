"""Turning values and names into text, and showing other people's text safely."""

import json
import re
from collections.abc import Mapping
from typing import Any

_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def as_text(value: Any) -> str:
    """Text as it is; anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def name_in_words(name: str) -> str:
    """`getUser_by-id` as `get user by id`."""
    return " ".join(re.split(r"[\s_.\-/]+", _CAMEL_HUMP.sub(" ", name))).strip().lower()


def printable(text: str) -> str:
    """Control characters as escapes, so that the text cannot move a terminal's cursor or reorder a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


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
