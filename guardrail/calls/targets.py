"""The files that a part names, deletes or writes."""

import re
from posixpath import basename

from guardrail.calls.parts import Part, Word, Words, has_flag, operands_of

_DELETERS = ("rm", "unlink", "shred", "srm", "rimraf", "del-cli")
_WRITERS = frozenset(["tee", "touch", "truncate", "cp", "mv", "ln", "install", "rsync", "sed", "perl"])
# Programs that replace a file's content, with the short flags with which they do not, or keep a copy.
_OVERWRITERS = {">": "", "truncate": "", "tee": "a", "cp": "nib", "mv": "nib", "install": "bd", "rsync": "nb"}
_KEEPING_FLAGS = ("--append", "--no-clobber", "--interactive", "--backup", "--dry-run", "--ignore-existing")
_VALUE_PREFIX = re.compile(r"^(?:[\w-]+=)?@?")


def named(part: Part) -> list[str]:
    """Every path that a word of the part could stand for."""
    texts = (_VALUE_PREFIX.sub("", word.text) for word in part.words[1:] if "\n" not in word.text)
    return [path for text in texts if text and not text.startswith("-") and (path := part.scene.path(text))]


def deleted_words(part: Part) -> Words:
    if part.kind != "command" or part.program not in ("git", *_DELETERS):
        return ()
    operands = operands_of(part.words)
    if part.program == "git" and operands and operands[0].text == "rm" and has_flag(part.words, "f", "--force"):
        return () if has_flag(part.words, "n", "--cached", "--dry-run") else operands[1:]
    return operands if part.program in _DELETERS else ()


def deleted(part: Part) -> list[str]:
    return _paths(part, deleted_words(part))


def written_words(part: Part) -> Words:
    if part.kind != "write" and part.program not in _WRITERS:
        return ()
    operands = operands_of(part.words)
    if part.kind == "write" or part.program in ("tee", "touch", "truncate"):
        return operands
    if part.program in ("cp", "mv", "ln", "install", "rsync"):
        if len(operands) > 1 and (operands[-1].text.endswith(("/", "/.", "/..")) or operands[-1].text in (".", "..")):
            return tuple(Word(f"{operands[-1].text}/{basename(word.text.rstrip('/'))}") for word in operands[:-1])
        return operands[-1:]
    if part.program in ("sed", "perl") and has_flag(part.words, "i", "--in-place"):
        return operands[1:]
    return ()


def written(part: Part) -> list[str]:
    return _paths(part, written_words(part))


def overwritten(part: Part) -> list[str]:
    """The paths whose whole content is replaced."""
    keeping = _OVERWRITERS.get(part.program)
    return [] if keeping is None or has_flag(part.words, keeping, *_KEEPING_FLAGS) else written(part)


def displaced(part: Part) -> list[str]:
    """The paths whose content is no longer where it was: deleted, moved away or overwritten."""
    if part.program == "mv":
        return [*_paths(part, operands_of(part.words)[:-1]), *written(part)]
    if part.program in ("trash", "trash-put", "truncate"):
        return _paths(part, operands_of(part.words))
    return written(part) if part.program in (">", "cp", "tee") else deleted(part)


def _paths(part: Part, words: Words) -> list[str]:
    return [path for word in words if part.scene.is_local and (path := part.scene.path(word.text))]
