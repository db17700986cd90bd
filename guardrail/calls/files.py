"""Finding the files that a path or a pattern stands for, within a bounded amount of work."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from guardrail.calls.places import Unreadable, is_pattern

_UNKNOWN_TEXT = re.compile(r"\$\w+|\$\([^()]*\)|\{[^{}]*\}")
_MAX_WILDCARDS = 20  # a name with more is widened to `*`, which is quick to match


class TooMany(Unreadable):
    """There are more files than one decision may look at."""


def real_path(path: str) -> str:
    """A name that this system cannot even spell is no link."""
    try:
        return os.path.realpath(path)
    except ValueError:
        return path


class Search:
    """Lists at most `limit` entries in all, and enters no folder that `skips` names. Raises OSError and TooMany."""

    def __init__(self, limit: int, skips: Callable[[str], bool]) -> None:
        self._limit, self._left, self._skips = limit, limit, skips

    def matches(self, path: str, *, hidden: bool = True) -> Iterator[str]:
        """What exists of a path or pattern. What is unknown in it may be anything. Without `hidden`, as in a shell."""
        if os.path.lexists(path):
            yield path
        elif is_pattern(path):
            yield from self._matches("", _UNKNOWN_TEXT.sub("*", path).split("/")[1:], hidden)

    def files_under(self, path: str) -> Iterator[str]:
        """The regular files at or below a path. Links are not followed."""
        if os.path.islink(path):
            return
        pending = [path] if os.path.isdir(path) and not self._skips(path) else []
        if os.path.isfile(path):
            yield path
        while pending:
            for entry in self._entries(pending.pop()):
                if entry.is_file(follow_symlinks=False):
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False) and not self._skips(entry.path):
                    pending.append(entry.path)

    def _matches(self, folder: str, names: list[str], hidden: bool) -> Iterator[str]:
        while names and not is_pattern(names[0]):
            folder, names = f"{folder}/{names[0]}", names[1:]
        if not names or not os.path.isdir(folder or "/"):
            yield from [folder] if not names and os.path.lexists(folder) else []
            return
        name, rest = names[0], names[1:]
        if name == "**":
            yield from self._matches(folder, rest or ["*"], hidden)
        pattern = "*" if len(re.findall(r"[*\[]", name)) > _MAX_WILDCARDS else name
        for entry in self._entries(folder or "/"):
            if not hidden and entry.name.startswith(".") and not name.startswith("."):
                continue
            if name != "**" and fnmatchcase(entry.name, pattern):
                yield from self._matches(entry.path, rest, hidden)
            elif name == "**" and entry.is_dir(follow_symlinks=False) and not self._is_passed_over(entry.path):
                yield from self._matches(entry.path, names, hidden)

    def _is_passed_over(self, folder: str) -> bool:
        return posixpath.basename(folder) == ".git" or self._skips(folder)

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            for entry in entries:
                self._left -= 1
                if self._left < 0:
                    raise TooMany(f"it reaches more than {self._limit:,} files")
                yield entry
