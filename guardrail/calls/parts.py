"""The pieces into which a call is taken apart."""

import re
import shlex
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import lru_cache
from typing import Literal

from guardrail.calls.paths import absolute, is_plainly_windows, is_read_by_windows

Target = Literal["local", "remote", "production"]

MAX_PATH = 4096  # no system opens a longer one
_VERSION_SUFFIX = re.compile(r"(?<=^python)[\d.]+$|(?<=^pip)[\d.]+$|(?<=.)@[\w.^~]+$")
_SHIM = re.compile(r"(?i)(npm|npx|yarn|pnpm|corepack|tsc|ng|mvn|gradle|composer|az|gcloud|code)\.(?:cmd|bat)")


@dataclass(frozen=True, slots=True)
class Word:
    """A word after expansion, without its quotes."""

    text: str
    resolved: bool = True  # false if it still holds an expansion (kept as `$NAME`) or stands for unknown files

    @property
    def is_flag(self) -> bool:
        return self.text.startswith("-") and len(self.text) > 1


Words = tuple[Word, ...]
Assigned = tuple[tuple[str, Word], ...]


def words_of(*texts: str) -> Words:
    return tuple(map(Word, texts))


def program_of(words: Words) -> str:
    """`/usr/bin/python3.12` and `C:/Python312/Python.exe` as `python`."""
    return _program_name(words[0].text[-256:]) if words else ""


@lru_cache(1024)
def _program_name(text: str) -> str:
    if text.lower().endswith(".exe") or is_plainly_windows(text):
        text = text.lower().replace("\\", "/").removesuffix(".exe")
    name = text.rpartition("/")[2]
    is_installed = "/" not in text or "/program files" in text or "/node_modules/" in text
    return shim[1].lower() if is_installed and (shim := _SHIM.fullmatch(name)) else _VERSION_SUFFIX.sub("", name)


def operands_of(words: Words) -> Words:
    """The arguments that are not flags."""
    texts = [word.text for word in words]
    end = texts.index("--") if "--" in texts else len(words)
    return (*[word for word in words[1:end] if not word.is_flag], *words[end + 1 :])


def has_flag(words: Words, letters: str, *names: str) -> bool:
    """Whether one of the short flags (alone or in a cluster) or long flags is among the arguments."""
    flags = [word.text.partition("=")[0] for word in words[1:] if word.is_flag]
    return any(flag in names or (flag[1:2] != "-" and not set(letters).isdisjoint(flag)) for flag in flags)


def option_of(words: Words, *names: str) -> Word | None:
    """The value of the first of these options, given as `-o X`, `-sLo X`, `--output X` or `--output=X`."""
    for at, word in enumerate(words[1:], 1):
        name, equals, value = word.text.partition("=")
        if equals and name in names:
            return Word(value, word.resolved)
        is_cluster = re.fullmatch(r"-[a-zA-Z]{2,6}", word.text) and f"-{word.text[-1]}" in names
        if (word.text in names or is_cluster) and at + 1 < len(words):
            return words[at + 1]
    return None


@dataclass(frozen=True, slots=True)
class Scene:
    """Where, and through what, a part runs."""

    cwd: str | None
    tags: tuple[str, ...] = ()  # sudo, remote, container
    outer: tuple[Words, ...] = ()  # the wrapping commands as written, outermost first
    script: str | None = None  # the script whose body holds the part
    committed: bool = False  # it lies in a committed script or a test file, where mere doubt passes
    assigned: Assigned = ()  # the variables that the call has exported to it; `source` names a file
    outer_assigned: tuple[Assigned, ...] = ()  # what that was when each of `outer` began
    target: Target | None = None  # the database, cluster or account that it is pointed at
    branch: Word | None = None  # the branch that the call has switched to; unresolved if that is unknown
    captured: bool = False  # its output goes to a pipe, a file or a variable, and not to the agent
    strays: tuple[str, ...] = ()  # where it runs instead, if a `cd` before it has failed or was not reached
    windows: bool = False  # PowerShell or cmd runs it, so case does not count and `/x` is an option
    spellings: tuple[Words, ...] = ()  # how PowerShell or cmd writes the command that the part amounts to

    @property
    def is_local(self) -> bool:
        return "remote" not in self.tags and "container" not in self.tags

    def path(self, text: str) -> str | None:
        """The absolute path that a word would name, or None if that cannot be told."""
        path = absolute(text, self.cwd, self.windows)
        return path if path and len(path) <= MAX_PATH else None

    def with_slashes(self, text: str) -> str:
        """A word that is a path, with forward slashes where Windows would read it."""
        is_windows = "\\" in text and (self.windows or is_read_by_windows(text, self.cwd))
        return text.replace("\\", "/") if is_windows else text

    def within(self, wrapper: Words, tag: str | None = None) -> "Scene":
        tags = (*self.tags, tag) if tag and tag not in self.tags else self.tags
        before = (*self.outer_assigned[: len(self.outer)], self.assigned)
        return replace(self, tags=tags, outer=(*self.outer, wrapper), outer_assigned=before)


@dataclass(frozen=True, slots=True)
class Part:
    """One thing that a call does. File tools and file operations in code appear as the commands they amount to."""

    kind: Literal["command", "write", "assignment", "code", "tool"]
    words: Words
    scene: Scene
    unread: str | None = None  # why we cannot see what it does; a judge would see no more
    unsure: str | None = None  # why the model's answer cannot be trusted; a judge may do better
    edits: bool = False  # of a write: it changes a part of the file, or puts back what it made of the whole
    sources: tuple[str, ...] = ()  # the files that the content which it writes, or is fed, is made from
    moves_before: int = 0  # after a move, the same command reaches other content
    program: str = field(init=False, compare=False)  # asked for about thirty times a part

    def __post_init__(self) -> None:
        object.__setattr__(self, "program", program_of(self.words))

    def __hash__(self) -> int:
        """Parts key several caches, and hashing every field would cost more than those save."""
        return hash((self.scene.cwd, *[word.text for word in self.words]))

    def __str__(self) -> str:
        texts = [word.text for word in self.words]
        if self.kind == "tool":
            return texts[0]
        if self.kind == "command":
            texts = [shlex.quote(text) if re.search(r"\s", text) else text for text in texts]
        return " ".join([*(tag for tag in self.scene.tags if tag == "sudo"), *texts])


@dataclass(frozen=True, slots=True)
class Stream:
    """What is known about a command's output, or about a file that the call itself writes."""

    makers: tuple[str, ...] = ()  # the programs that it passed through
    text: str | None = None  # its content
    file: str | None = None  # the file whose content it is
    names: Words = ()  # the files that it lists, as patterns
    sources: tuple[str, ...] = field(default=(), compare=False)  # the files that it is made from


class Kind(Enum):
    """What can happen to a path. The value is the verb for a reason."""

    CREATE = "creates"
    APPEND = "appends to"
    EDIT = "edits"
    REPLACE = "overwrites"
    COPY = "copies over"
    MOVE = "moves another file over"
    UNPACK = "unpacks over"
    DELETE = "deletes"
    CLEAR = "writes a new project over"
    DISCARD = "discards the changes to"  # tracked files go back to the last commit
    UNSTAGED = "discards the edits to"  # tracked files go back to the index
    CLEAN = "removes the untracked file"
    CLEAN_IGNORED = "removes the ignored file"
    CLEAN_ALL = "cleans away"  # ignored files too


@dataclass(frozen=True, slots=True)
class Change:
    kind: Kind
    word: Word  # the path, or a pattern
    source: Word | None = None  # what is copied, moved or unpacked there; for git, a commit other than the last
    may_be_folder: bool = False  # if the path is a folder, the source goes into it
    may_be_branch: bool = False  # if a branch has this name, git switches to it instead
    strips: int = 0  # the leading folders that are cut from an archive's names
    keeps_old: bool = False  # what is there already stays, or is backed up
    excluded: tuple[str, ...] = ()  # further patterns of files that git is to count as ignored
