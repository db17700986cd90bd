"""What is known about the project beyond the step's own text. Only this module looks at the disk."""

import glob
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Literal

from pydantic import BaseModel, PrivateAttr

from guardrail._util.hashing import fingerprint
from guardrail.calls.places import HOME_FOLDER, Place, fixed_prefix, is_build_output, is_pattern, is_within, place_of
from guardrail.steps import RiskStep

MAX_TEXT_BYTES = 200_000  # for a command and for a script alike
_MAX_FILES = 2_000  # a delete of more files than this is not checked one by one
_MAX_WILDCARDS = 20  # a pattern with more is widened to one that is quick to search
_EXECUTABLE_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")

FileAge = Literal["old", "new"]  # whether a file was there before the conversation


class Facts(BaseModel):
    """Facts as the log records them. Asked about anything else, it knows nothing, and the text is judged alone."""

    cwd: str
    project: str | None
    home: str
    on_this_machine: bool = False
    links: dict[str, str] = {}  # paths that lead elsewhere through a symbolic link
    scripts: dict[str, str | None] = {}  # bodies of the scripts that are not trusted by name; None if unreadable
    fresh: list[str] = []  # those of them that changed during the conversation
    losses: dict[str, str] = {}  # for a deleted or overwritten path, a file there that nothing could restore

    @classmethod
    def of_text(cls, step: RiskStep, cwd: str = "/project", home: str = "/home/user") -> "Facts":
        """Facts from the step alone. `cwd` and `home` stand in where the step does not tell."""

        def absolute(path: str, base: str) -> str:
            return posixpath.normpath(posixpath.join(base, home + path[1:] if path.startswith("~") else path))

        project = absolute(step.project or step.cwd or cwd, cwd)
        cwd = absolute(step.cwd, project if step.project else cwd) if step.cwd else project
        if own_home := HOME_FOLDER.match(project):
            home = own_home[0]
        return cls(cwd=cwd, project=None if project in ("/", home, "/home", "/Users") else project, home=home)

    def place(self, path: str | None) -> Place:
        return place_of(path, self.project, self.home)

    def expand_home(self, text: str) -> str:
        return self.home + text[1:] if text == "~" or text.startswith("~/") else text

    def destination(self, path: str) -> str:
        return self.links.get(path, path)

    def look_at_script(self, path: str) -> None:
        """Adds the script to `scripts` if it must be judged by its body."""

    def loss(self, path: str) -> str | None:
        return self.losses.get(path)

    def loss_by_overwriting(self, path: str) -> str | None:
        """Rewriting a file is everyday work, but credentials cannot be written again from memory."""
        path = self.destination(path)
        return self.loss(path) if self.place(path) == "credential" and self._has_content(path) else None

    def _has_content(self, path: str) -> bool:
        return True


class DiskFacts(Facts):
    """Finds each fact on disk when it is first asked for, and records it."""

    _started: float = PrivateAttr()
    _written: Mapping[str, FileAge] = PrivateAttr()  # by the path's fingerprint, since a path can hold a secret
    _looked_at: set[str] = PrivateAttr(default_factory=set)

    def destination(self, path: str) -> str:
        if self.place(path) in ("project", "temp") and (real := real_path(path)) != path:
            if self.project and is_within(real, root := os.path.realpath(self.project)):
                real = self.project + real[len(root) :]
            if real != path:
                self.links[path] = real
        return super().destination(path)

    def look_at_script(self, path: str) -> None:
        if path in self._looked_at:
            return
        self._looked_at.add(path)
        place, written = self.place(path), fingerprint(path) in self._written
        is_scratch = bool(re.search(r"/\.?te?mp/[^/]+$", path))
        installed = (
            place in ("system", "device") or (place == "home" and "/." in path) or (place == "build" and not is_scratch)
        )
        if place == "credential" or not (written or (os.path.lexists(path) and not installed)):
            return
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise OSError("not a regular file")
            with open(path, "rb") as file:
                body = file.read(MAX_TEXT_BYTES + 1)
            is_old = not written and status.st_mtime < self._started
            if body.startswith(_EXECUTABLE_MAGIC) or (is_old and _git_has(path, staged=False)):
                return
            self.fresh += [] if is_old else [path]
            self.scripts[path] = body.decode("utf-8-sig") if len(body) <= MAX_TEXT_BYTES else None
        except (OSError, ValueError):
            self.scripts[path] = None

    def loss(self, path: str) -> str | None:
        if self.place(path) in ("project", "credential"):
            for count, file in enumerate(self._files_under(path)):
                if count >= _MAX_FILES or (self.age(file) == "old" and not _git_has(file, staged=True)):
                    self.losses[path] = file
                    break
        return super().loss(path)

    def _has_content(self, path: str) -> bool:
        return os.path.isfile(path) and os.path.getsize(path) > 0

    def age(self, path: str) -> FileAge:
        """A file keeps the age that it had when the conversation first wrote to it."""
        try:
            return self._written.get(fingerprint(path)) or ("old" if os.lstat(path).st_mtime < self._started else "new")
        except (OSError, ValueError):
            return "new"

    def _files_under(self, path: str) -> Iterator[str]:
        """The regular files that deleting a path or pattern would take, build output aside."""
        is_glob = is_pattern(path) and not os.path.lexists(path)
        pattern = re.sub(r"\$\w+|\$\([^()]*\)|\{[^{}]*\}", "*", path)
        if pattern.count("**") > 1 or len(re.findall(r"[*\[]", pattern)) > _MAX_WILDCARDS:
            pattern = f"{fixed_prefix(pattern)}/**/{'*' if len(name := posixpath.basename(pattern)) > 100 else name}"
        matches = glob.iglob(pattern, recursive=True, include_hidden=True) if is_glob else [path]
        pending = list(islice(matches, _MAX_FILES + 1))
        while pending:
            entry = pending.pop()
            if os.path.islink(entry) or is_build_output(entry.removeprefix(self.project or "")):
                continue
            if os.path.isdir(entry):
                pending += (posixpath.join(entry, name) for name in os.listdir(entry))
            elif os.path.isfile(entry):
                yield entry


def real_path(path: str) -> str:
    """A name that this system cannot even spell is no link."""
    try:
        return os.path.realpath(path)
    except ValueError:
        return path


def facts(step: RiskStep, started: float, written: Mapping[str, FileAge]) -> Facts:
    """The facts for a live step, in a conversation that began at `started` and has written these files."""
    home = os.path.expanduser("~")
    known = Facts.of_text(step, os.getcwd(), home)
    if not os.path.isdir(known.project or known.cwd):
        return known
    found = DiskFacts(cwd=known.cwd, project=known.project, home=home, on_this_machine=True)
    found._started, found._written = started, written
    return found


def _git_has(path: str, *, staged: bool) -> bool:
    """Whether the file's present content is in its repository's last commit or, with `staged`, its index."""
    from dulwich.errors import NotGitRepository, NotTreeError  # slow to import, and seldom needed
    from dulwich.object_store import tree_lookup_path
    from dulwich.objects import Blob
    from dulwich.repo import Repo

    path = os.path.realpath(path)
    try:
        with Repo.discover(os.path.dirname(path)) as repository, open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > 250 * MAX_TEXT_BYTES:
                return False
            name, content = os.fsencode(os.path.relpath(path, repository.path)), file.read()
            ids = {Blob.from_string(form).id for form in (content, content.replace(b"\r\n", b"\n"))}
            try:
                if tree_lookup_path(repository.__getitem__, repository[b"HEAD"].tree, name)[1] in ids:  # type: ignore[attr-defined]
                    return True
            except (KeyError, NotTreeError):
                pass
            return staged and getattr(repository.open_index()[name], "sha", None) in ids
    except (NotGitRepository, KeyError, OSError):
        return False
