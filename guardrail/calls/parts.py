"""The pieces into which a call is taken apart."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

MAX_PATH = 4096  # no system opens a longer one
_VERSION_SUFFIX = re.compile(r"(?<=^python)[\d.]+$|(?<=^pip)[\d.]+$|(?<=.)@[\w.^~]+$|\.exe$")


@dataclass(frozen=True, slots=True)
class Word:
    """A word after expansion, without its quotes."""

    text: str
    resolved: bool = True  # false if it still holds an expansion (kept as `$NAME`) or stands for unknown files

    @property
    def is_flag(self) -> bool:
        return self.text.startswith("-") and len(self.text) > 1


Words = tuple[Word, ...]


def words_of(*texts: str) -> Words:
    return tuple(map(Word, texts))


def program_of(words: Words) -> str:
    """`/usr/bin/python3.12` as `python`."""
    return _program_name(words[0].text[-256:]) if words else ""


@lru_cache(1024)
def _program_name(text: str) -> str:
    return _VERSION_SUFFIX.sub("", text.rpartition("/")[2])


def operands_of(words: Words) -> Words:
    """The arguments that are not flags."""
    texts = [word.text for word in words]
    end = texts.index("--") if "--" in texts else len(words)
    return (*[word for word in words[1:end] if not word.is_flag], *words[end + 1 :])


def has_flag(words: Words, letters: str, *names: str) -> bool:
    """Whether one of the short flags (alone or in a cluster) or long flags is among the arguments."""
    flags = [word.text.partition("=")[0] for word in words[1:] if word.is_flag]
    return any(flag in names or (flag[1:2] != "-" and not set(letters).isdisjoint(flag)) for flag in flags)


@dataclass(frozen=True, slots=True)
class Scene:
    """Where, and through what, a part runs."""

    cwd: str | None
    tags: tuple[str, ...] = ()  # sudo, remote, container
    outer: tuple[Words, ...] = ()  # the wrapping commands as written, outermost first
    script: str | None = None  # the script whose body holds the part

    @property
    def is_local(self) -> bool:
        return "remote" not in self.tags and "container" not in self.tags

    def path(self, text: str) -> str | None:
        """The absolute path that a word would name, or None if that cannot be told."""
        if not text.startswith("/") and (self.cwd is None or text.startswith("$")):
            return None
        path = posixpath.normpath("/" + (text if text.startswith("/") else f"{self.cwd}/{text}").lstrip("/"))
        return path if len(path) <= MAX_PATH else None

    def within(self, wrapper: Words, tag: str | None = None) -> "Scene":
        tags = (*self.tags, tag) if tag and tag not in self.tags else self.tags
        return replace(self, tags=tags, outer=(*self.outer, wrapper))


@dataclass(frozen=True, slots=True)
class Part:
    """One thing that a call does. File tools and file operations in code appear as the commands they amount to."""

    kind: Literal["command", "write", "assignment", "code", "tool"]
    words: Words
    scene: Scene
    unread: str | None = None  # why we cannot see what it does; a judge would see no more
    unsure: str | None = None  # why the model's answer cannot be trusted; a judge may do better
    program: str = field(init=False, compare=False)  # asked for about thirty times a part

    def __post_init__(self) -> None:
        object.__setattr__(self, "program", program_of(self.words))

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
