"""Facts about a project that is on this machine."""

import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from pydantic import PrivateAttr

from guardrail._util.system import IS_WINDOWS
from guardrail._util.text import decoded
from guardrail.calls import credentials, git
from guardrail.calls.compose import services_in
from guardrail.calls.facts import MAX_TEXT_BYTES, Facts
from guardrail.calls.files import Search, from_system, is_on_this_system, real_path
from guardrail.calls.places import Unreadable, is_build_output, is_credential, is_within, may_be_project, place_of
from guardrail.steps import RiskStep

EXECUTABLE_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\0", b"MZx\0")
_MAX_SEARCHED, _MAX_MATCHES, _MAX_CHANGED = 5_000, 200, 20
_DOTNET_OUTPUT = re.compile(r"/(?:bin|\.vs|TestResults)(?=/|$)")  # these names tell only beside a project file
_TEST_FILE = re.compile(r"(?i)(?:test|spec).*\.(?:py|[cm]?[jt]sx?|sh|bats|rb|php)$")


@dataclass(frozen=True)
class Mark:
    """What a conversation has done with a file."""

    made: bool | None = None  # false where it has moved the user's content; None to go by the folder above
    changed: bool = False
    read: int | None = None  # the modification time of the version that it has read whole


@dataclass(frozen=True)
class Past:
    """What the conversation has done before this call."""

    started: float
    mark_of: Callable[[str], Mark | None] = lambda path: None
    moved: list[str] = field(default_factory=list)  # temp and build paths to which it has moved the user's files
    worktrees: list[str] = field(default_factory=list)
    forwarded: list[str] = field(default_factory=list)


@dataclass
class Plan:
    """What has to happen if the call is to run."""

    copies: dict[str, None] = field(default_factory=dict)  # an ordered set of files
    extras: dict[str, None] = field(default_factory=dict)  # worth a copy, but nothing is lost without one
    marks: dict[str, Mark] = field(default_factory=dict)
    moved: set[str] = field(default_factory=set)  # temp and build paths that will hold the user's files


class DiskFacts(Facts):
    """Finds each fact on disk when it is first asked for, and records it."""

    _past: Past = PrivateAttr()
    _repositories: dict[str, git.Repository | None] = PrivateAttr(default_factory=dict)
    _plan: Plan = PrivateAttr(default_factory=Plan)

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def past(self) -> Past:
        return self._past

    def may_open(self, path: str) -> bool:
        """False for a network share outside the project, since merely looking there would log in to its server."""
        return not path.startswith("//") or self.is_in_project(path)

    def repository(self, folder: str) -> git.Repository | None:
        """Raises Unreadable."""
        known = self._repositories
        if folder not in known:
            root = git.root_of(folder) if self.may_open(folder) else None
            known[folder] = git.Repository(root) if root == folder else self.repository(root) if root else None
        return known[folder]

    def is_built(self, path: str) -> bool:
        """Whether it is named like build output, and does not lie in a folder by that name that git tracks."""
        root = self.root_of(path)
        if root is None:
            return False
        if is_build_output(path, root):
            while is_build_output(above := os.path.dirname(path), root):
                path = above
        elif (found := _DOTNET_OUTPUT.search(path, len(root))) and _is_dotnet_project(path[: found.start()]):
            path = path[: found.end()]
        else:
            return False
        repository = self.repository(os.path.dirname(path))
        return not (repository and repository.is_in_commit(path) and not repository.is_ignored(f"{path}/new"))

    def is_credential(self, path: str) -> bool:
        if is_credential(path) and path not in self.plain and self.may_open(path) and self._is_plain(path):
            self.plain.append(path)
        return super().is_credential(path)

    def destination(self, path: str) -> str:
        if place_of(path, self.roots, self.home) in ("project", "build", "temp") and (real := real_path(path)) != path:
            for root in self.roots:
                if is_within(real, real_root := real_path(root)):
                    real = root + real[len(real_root) :]
                    break
            if real != path:
                self.links[path] = real
        return super().destination(path)

    def is_missing(self, folder: str) -> bool:
        if folder not in self.missing and not (self.may_open(folder) and os.path.isdir(self._opened(folder))):
            self.missing.append(folder)
        return super().is_missing(folder)

    def text_of(self, path: str) -> str | None:
        if path not in self.scripts and self._may_be_script(path):
            try:
                if not stat.S_ISREG((status := os.stat(self._opened(path))).st_mode):
                    raise OSError("not a regular file")
                with open(self._opened(path), "rb") as file:
                    body = file.read(MAX_TEXT_BYTES + 1)
                if body.startswith(EXECUTABLE_MAGIC):
                    return None
                self.committed += [path] if self._is_committed(path) else []
                self.fresh += [path] if self._was_written(path) or status.st_mtime >= self._past.started else []
                self.scripts[path] = decoded(body) if len(body) <= MAX_TEXT_BYTES else None
            except (OSError, ValueError):
                self.scripts[path] = None
        return super().text_of(path)

    def is_committed(self, path: str) -> bool:
        with suppress(Unreadable):
            self.text_of(path)
        return super().is_committed(path)

    def is_fresh(self, path: str) -> bool:
        with suppress(Unreadable):
            self.text_of(path)
        return super().is_fresh(path)

    def changed_files(self, folder: str) -> list[str]:
        if folder not in self.changed and (root := self.root_of(folder)):
            found = self.changed[folder] = []
            search = Search(_MAX_SEARCHED, lambda path: os.path.basename(path)[0] == "." or self.is_built(path))
            with suppress(OSError, Unreadable):  # what was found until then is read
                for file in search.files_under(folder):
                    if _TEST_FILE.search(file[len(root) :]) and not self._is_committed(file):
                        found.append(file)
            found[:] = sorted(found, key=os.path.getmtime)[-_MAX_CHANGED:]
        return super().changed_files(folder)

    def matching(self, pattern: str) -> list[str]:
        found: list[str] = []
        with suppress(OSError, Unreadable):
            if self.may_open(pattern):
                found += islice(Search(_MAX_SEARCHED, self.is_built).matches(pattern, hidden=False), _MAX_MATCHES)
        return sorted(found)

    def git_setting(self, folder: str, *names: str) -> str | None:
        with suppress(Unreadable):
            if (repository := self.repository(folder)) and (
                value := repository.setting(*names) if names else repository.branch
            ):
                self.settings[" ".join([folder, *names])] = value
        return super().git_setting(folder, *names)

    def is_service(self, host: str) -> bool:
        if host not in self.services and any(host in services_in(folder) for folder in {self.cwd, *self.roots[:1]}):
            self.services.append(host)
        return super().is_service(host)

    def variables_in(self, path: str) -> dict[str, str] | None:
        return credentials.variables_in(path) if self.may_open(path) else None

    def _opened(self, path: str) -> str:
        """Windows knows Git Bash's `/tmp` by another name, and git knows a file in one case only."""
        if IS_WINDOWS and is_within(path, "/tmp"):
            return from_system(tempfile.gettempdir()) + path.removeprefix("/tmp")
        return self.destination(path) if IS_WINDOWS else path

    def _may_be_script(self, path: str) -> bool:
        place = self.place(path)
        is_scratch = bool(re.search(r"/\.?te?mp/[^/]+$", path))
        is_installed = (
            place in ("system", "device") or (place == "home" and "/." in path) or (place == "build" and not is_scratch)
        )
        exists = self.may_open(path) and os.path.lexists(file := self._opened(path)) and not os.path.isdir(file)
        return place != "credential" and exists and (not is_installed or self._was_written(path))

    def _was_written(self, path: str) -> bool:
        mark = self._past.mark_of(self._opened(path))
        return bool(mark and mark.changed)

    def _is_committed(self, path: str) -> bool:
        with suppress(Unreadable):  # it then counts as changed, and is read with more care
            repository = self.repository(os.path.dirname(path := self._opened(path)))
            return bool(repository and repository.is_committed(path))
        return False

    def _is_plain(self, path: str) -> bool:
        """A file of settings without a secret. A dotenv file may hold one by any name, unless it is committed."""
        return credentials.is_free_of_secrets(path) and (not credentials.is_dotenv(path) or self._is_committed(path))


def _is_dotnet_project(folder: str) -> bool:
    with suppress(OSError, ValueError):
        return any(name.endswith((".csproj", ".fsproj", ".vbproj", ".sln", ".slnx")) for name in os.listdir(folder))
    return False


def facts_for(step: RiskStep, past: Past, workspace: Iterable[str] = (), production: Iterable[str] = ()) -> Facts:
    """The facts for a live step. `workspace` and `production` are the policy's."""
    home = from_system(os.path.expanduser("~"))
    start = Facts.of_text(step, os.getcwd(), home)
    top, folders = start.project or start.cwd, [*workspace, *past.worktrees]
    is_here = is_on_this_system(top) and os.path.isdir(top)
    if is_here and start.project and (root := git.root_of(start.project)) and may_be_project(root, home):
        step = step.model_copy(update={"project": root, "cwd": start.cwd})
        folders += git.worktrees_of(root)
    elif not is_here and start.project:  # git cannot be asked, so its worktrees go by the usual names
        folders += [f"{start.project}{ending}" for ending in (".worktrees", "-worktrees", "__worktrees")]
    known = Facts.of_text(step, os.getcwd(), home, folders)
    known.production, known.forwarded = tuple(production), list(past.forwarded)
    if not is_here:
        return known
    found = DiskFacts(**known.model_dump(exclude_defaults=True) | {"home": home, "on_this_machine": True})
    found._past = past
    return found
