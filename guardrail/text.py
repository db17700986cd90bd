"""Showing other people's text safely."""

from collections.abc import Mapping
from typing import Any

from guardrail.questions import as_text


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
