"""What is known about the project beyond the step's own text."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from guardrail.calls import paths
from guardrail.calls.places import HOME_FOLDER, Place, Unreadable, is_credential, may_be_project, place_of, root_among
from guardrail.steps import RiskStep

MAX_TEXT_BYTES = 200_000  # for a command and for a script alike
_AGENTS_WORKTREE = re.compile(r"(.+?)/\.(?:claude/)?worktrees/[^/]+")


def _empty(kind: type) -> Any:
    """A default of `[]` would be deep-copied for each decision, which is slow."""
    return Field(default_factory=kind)


class Facts(BaseModel):
    """Facts as the log records them. Asked about anything else, it knows nothing, and the text is judged alone."""

    cwd: str
    project: str | None
    home: str
    workspace: tuple[str, ...] = ()  # the project's other folders: worktrees, and those that the user has added
    production: tuple[str, ...] = ()  # the policy's patterns
    forwarded: list[str] = _empty(list)  # local ports that lead to another machine
    on_this_machine: bool = False
    links: dict[str, str] = _empty(dict)  # paths that lead elsewhere through a symbolic link
    missing: list[str] = _empty(list)  # folders that the call enters, but that do not exist
    scripts: dict[str, str | None] = _empty(dict)  # the bodies of the scripts that it runs; None if unreadable
    committed: list[str] = _empty(list)  # those of them that are as git has them
    fresh: list[str] = _empty(list)  # those of them that changed during the conversation
    changed: dict[str, list[str]] = _empty(dict)  # by folder: new and changed files, which a test runner may collect
    settings: dict[str, str | None] = _empty(dict)  # what git says about the branch and where it is pushed
    targets: dict[str, str | None] = _empty(dict)  # where a file of variables points
    services: list[str] = _empty(list)  # hosts that the project's compose files define
    plain: list[str] = _empty(list)  # files that are named like credentials, but hold none
    losses: dict[str, str] = _empty(dict)  # for a deleted or replaced path, a file there that nothing could restore
    unchecked: dict[str, str] = _empty(dict)  # for such a path, why that could not be told
    spared: list[str] = _empty(list)  # such paths at which nothing is lost
    leaks: dict[str, str] = _empty(dict)  # by a part's key, the credential file whose secret it would show
    said: dict[str, str] = _empty(dict)  # what came before the user's message, where that message was read
    recalled: dict[str, bool] | None = None  # whether each `after` and `from` of the rules holds, by a hash of it

    @classmethod
    def of_text(
        cls, step: RiskStep, cwd: str = "/project", home: str = "/home/user", workspace: Iterable[str] = ()
    ) -> "Facts":
        """Facts from the step alone. `cwd` and `home` stand in where the step does not tell."""
        folders = _folders(step.project, step.cwd, (*(step.workspace or ()), *workspace), cwd, home)
        return cls(cwd=folders.cwd, project=folders.project, home=folders.home, workspace=folders.workspace)

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.project, *self.workspace) if self.project else self.workspace

    @property
    def is_windows(self) -> bool:
        """Whether the step runs on Windows itself, and not in WSL."""
        return paths.is_folder_on_windows(self.cwd)

    def root_of(self, path: str) -> str | None:
        return root_among(self.roots, path)

    def add_worktree(self, folder: str) -> None:
        if may_be_project(folder, self.home) and folder not in self.workspace:
            self.workspace += (folder,)

    def is_in_project(self, path: str | None) -> bool:
        return path is not None and self.root_of(path) is not None

    def place(self, path: str | None) -> Place:
        if path is None:
            return "unknown"
        return "credential" if self.is_credential(path) else place_of(path, self.roots, self.home)

    def expand_home(self, text: str) -> str:
        """Fills in `~`. What is plainly a Windows path gets its variables and forward slashes too."""
        return _expanded(text, self.home)

    def is_credential(self, path: str) -> bool:
        return is_credential(path) and path not in self.plain

    def destination(self, path: str) -> str:
        return self.links.get(path, path)

    def is_missing(self, folder: str) -> bool:
        return folder in self.missing

    def text_of(self, path: str) -> str | None:
        """A script's body. None if it is absent, installed, compiled or on another machine. Raises Unreadable."""
        if self.scripts.get(path, "") is None:
            raise Unreadable(f"the script is not text of at most {MAX_TEXT_BYTES:,} bytes that can be opened")
        return self.scripts.get(path)

    def is_committed(self, path: str) -> bool:
        return path in self.committed

    def is_fresh(self, path: str) -> bool:
        return path in self.fresh

    def changed_files(self, folder: str) -> list[str]:
        """The files with `test` or `spec` in their path, at or below this one, that are not as git has them."""
        return self.changed.get(folder, [])

    def matching(self, pattern: str) -> list[str]:
        """The scripts that a pattern names."""
        return [path for path in self.scripts if fnmatchcase(path, pattern)]

    def git_setting(self, folder: str, *names: str) -> str | None:
        """A value of git's configuration there. Without names, the branch that is checked out.

        `HEAD` names the default branch of `origin`.
        """
        return self.settings.get(" ".join([folder, *names]))

    def is_service(self, host: str) -> bool:
        return host in self.services

    def variables_in(self, path: str) -> dict[str, str] | None:
        """What a dotenv file sets. It is never recorded, since it holds secrets."""
        return None


class _Folders(NamedTuple):
    cwd: str
    project: str | None
    home: str
    workspace: tuple[str, ...]


@lru_cache(64)
def _folders(project: str | None, cwd: str | None, workspace: tuple[str, ...], start: str, home: str) -> _Folders:
    """A step's folders, as the guard spells paths. A relative one begins at `start`."""

    def absolute(path: str, base: str) -> str:
        path = _expanded(path, home)
        return paths.absolute(f"./{path}" if path.startswith("$") else path, base) or base

    home = absolute(home, "/")
    on_windows = any(map(paths.is_folder_on_windows, filter(None, (project, cwd))))
    start = "C:/" if on_windows and not paths.is_folder_on_windows(start) else absolute(start, "/")
    top = absolute(project or cwd or start, start)
    cwd = absolute(cwd, top if project else start) if cwd else top
    if own_home := HOME_FOLDER.match(top):
        home = own_home[0] if not top.startswith("/mnt/") else home  # WSL has a home of its own
    elif paths.is_folder_on_windows(top) and not paths.is_windows(home):
        home = paths.USUAL_WINDOWS_HOME
    others = [absolute(folder, top) for folder in workspace]
    if worktree := _AGENTS_WORKTREE.match(top):
        others += [worktree[0], worktree[1]]
    kept = tuple(folder for folder in dict.fromkeys(others) if may_be_project(folder, home))
    return _Folders(cwd, top if may_be_project(top, home) else None, home, kept)


def _expanded(text: str, home: str) -> str:
    if paths.is_plainly_windows(text):
        return paths.from_windows(text, home)
    return home + text[1:] if text == "~" or text.startswith("~/") else text
