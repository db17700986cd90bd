"""Finding the files that a path or a pattern stands for, within a bounded amount of work."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatch

from guardrail._util.system import IS_WINDOWS
from guardrail.calls.paths import absolute, is_folder_on_windows
from guardrail.calls.places import Unreadable, is_pattern

_UNKNOWN_TEXT = re.compile(r"\$\w+|\$\([^()]*\)|\{[^{}]*\}")
_MAX_WILDCARDS = 20  # a name with more is widened to `*`, which is quick to match


class TooMany(Unreadable):
    """There are more files than one decision may look at."""


def from_system(path: str | os.PathLike[str]) -> str:
    """A path that this machine has given, as the guard spells paths."""
    text = os.fspath(path)
    return (IS_WINDOWS and absolute(text, None, by_windows=True)) or text


def is_on_this_system(path: str) -> bool:
    return is_folder_on_windows(path) if IS_WINDOWS else path.startswith("/") and not path.startswith("//")


def real_path(path: str) -> str:
    """Without links, and on Windows in the disk's own case. A name that this system cannot even spell is no link."""
    try:
        return from_system(os.path.realpath(path)) if is_on_this_system(path) else path
    except ValueError:
        return path


def forms_of(path: str) -> set[str]:
    """The path, and where it really leads. A share is not asked, since that would log in to its server."""
    return {path} if path.startswith("//") else {path, real_path(path)}


class Search:
    """Lists at most `limit` entries in all, and enters no folder that `skips` names. Raises OSError and TooMany."""

    def __init__(self, limit: int, skips: Callable[[str], bool]) -> None:
        self._limit, self._left, self._skips = limit, limit, skips
        self.ignores_case = False  # even where the disk does not

    def matches(self, path: str, *, hidden: bool = True) -> Iterator[str]:
        """What exists of a path or pattern. What is unknown in it may be anything. Without `hidden`, as in a shell."""
        if os.path.lexists(path):
            yield path
        elif is_pattern(path) or self.ignores_case:
            top, *names = _UNKNOWN_TEXT.sub("*", path).split("/")
            yield from self._matches(top, names, hidden)

    def files_under(self, path: str) -> Iterator[str]:
        """The regular files at or below a path. Links are not followed."""
        if os.path.islink(path):
            return
        pending = [path] if os.path.isdir(path) and not self._skips(path) else []
        if os.path.isfile(path):
            yield path
        while pending:
            for inner, entry in self._entries(pending.pop()):
                if entry.is_file(follow_symlinks=False):
                    yield inner
                elif entry.is_dir(follow_symlinks=False) and not self._skips(inner):
                    pending.append(inner)

    def _matches(self, folder: str, names: list[str], hidden: bool) -> Iterator[str]:
        while names and not is_pattern(names[0]) and (not self.ignores_case or os.path.lexists(f"{folder}/{names[0]}")):
            folder, names = f"{folder}/{names[0]}", names[1:]
        if not names or not os.path.isdir(f"{folder}/"):
            yield from [folder] if not names and os.path.lexists(folder) else []
            return
        name, rest = names[0], names[1:]
        if name == "**":
            yield from self._matches(folder, rest or ["*"], hidden)
        pattern = "*" if len(re.findall(r"[*\[]", name)) > _MAX_WILDCARDS else name
        fold = str.lower if self.ignores_case else str
        for inner, entry in self._entries(f"{folder}/"):
            if not hidden and entry.name.startswith(".") and not name.startswith("."):
                continue
            if name != "**" and fnmatch(fold(entry.name), fold(pattern)):
                yield from self._matches(inner, rest, hidden)
            elif name == "**" and entry.is_dir(follow_symlinks=False) and not self._is_passed_over(inner):
                yield from self._matches(inner, names, hidden)

    def _is_passed_over(self, folder: str) -> bool:
        return posixpath.basename(folder) == ".git" or self._skips(folder)

    def _entries(self, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        start = folder.rstrip("/")
        with os.scandir(folder) as entries:
            for entry in entries:
                self._left -= 1
                if self._left < 0:
                    raise TooMany(f"it reaches more than {self._limit:,} files")
                yield f"{start}/{entry.name}", entry
