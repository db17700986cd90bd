"""Showing other people's text safely."""


def printable(text: str) -> str:
    """Control characters as escapes, so that the text cannot move a terminal's cursor or reorder a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"
