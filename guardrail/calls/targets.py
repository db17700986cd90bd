"""The files that a part names, deletes or writes."""

import re

from guardrail.calls.changes import changes_of
from guardrail.calls.parts import Kind, Part, Words, operands_of

DISPLACING = (Kind.REPLACE, Kind.COPY, Kind.MOVE, Kind.DELETE)  # these take all of a path's content away
_VALUE_PREFIX = re.compile(r"^(?:[\w-]+=)?@?")
_WRITING = (Kind.CREATE, Kind.APPEND, Kind.EDIT, Kind.REPLACE, Kind.COPY, Kind.MOVE)
_READ_NO_FILE = ("echo", "printf", "ls", "find", "git", "curl", "wget", "touch", "date")


def named(part: Part) -> list[str]:
    """Every path that a word of the part could stand for."""
    texts = (_VALUE_PREFIX.sub("", word.text) for word in part.words[1:] if "\n" not in word.text)
    return [path for text in texts if text and not text.startswith("-") and (path := part.scene.path(text))]


def inputs_of(part: Part) -> list[str]:
    """The files that its output may be made from."""
    return [] if part.program in _READ_NO_FILE else _paths(part, operands_of(part.words)[-10:])


def deleted(part: Part) -> list[str]:
    return _paths(part, tuple(change.word for change in changes_of(part) if change.kind is Kind.DELETE))


def written_words(part: Part) -> Words:
    return tuple(change.word for change in changes_of(part) if change.kind in _WRITING)


def written(part: Part) -> list[str]:
    return _paths(part, written_words(part))


def displaced(part: Part) -> list[str]:
    """The paths whose content is no longer where it was: deleted, moved away or overwritten."""
    if part.program in ("trash", "trash-put"):
        return _paths(part, operands_of(part.words))
    changes = changes_of(part)
    gone = [change.word for change in changes if change.kind in DISPLACING]
    gone += [change.source for change in changes if change.kind is Kind.MOVE and change.source]
    return _paths(part, tuple(gone))


def _paths(part: Part, words: Words) -> list[str]:
    return [path for word in words if part.scene.is_local and (path := part.scene.path(word.text))]
