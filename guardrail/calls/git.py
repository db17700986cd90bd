"""What git knows about a project. It reads the repository's files: running git would run the checkout's filters too."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from guardrail.calls.files import from_system
from guardrail.calls.places import Unreadable

_SMALL = 1 << 20  # bytes; a larger file is hashed in pieces, and is not tried with other line endings
_FOLDER, _SUBMODULE = 0o040000, 0o160000


def root_of(folder: str) -> str | None:
    """The top of the checkout that holds the folder."""
    while not os.path.lexists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def worktrees_of(root: str) -> list[str]:
    """The repository's other checkouts."""
    found = []
    with suppress(OSError, ValueError):
        common = _git_folders(root)[1]
        found += [os.path.dirname(common)] if os.path.basename(common) == ".git" else []
        for name in os.listdir(f"{common}/worktrees"):
            found.append(os.path.dirname(_pointer(f"{common}/worktrees/{name}", "gitdir")))
    return [folder for folder in found if folder != root]


def _pointer(folder: str, name: str) -> str:
    """The path that one of git's one-line files holds."""
    text = os.fsdecode(Path(folder, name).read_bytes()).removeprefix("gitdir:").strip()
    return from_system(os.path.normpath(os.path.join(folder, text)))


def _git_folders(root: str) -> tuple[str, str]:
    """This checkout's own folder, and the one that all worktrees share."""
    own = f"{root}/.git" if os.path.isdir(f"{root}/.git") else _pointer(root, ".git")
    return own, _pointer(own, "commondir") if os.path.exists(f"{own}/commondir") else own


class Repository:
    """One checkout, for the length of one decision. Every method raises Unreadable if it is damaged."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._listings: dict[str, dict[bytes, tuple[int, bytes]]] = {}
        with self._reading():
            self._own, self._common = _git_folders(root)

    def is_committed(self, path: str) -> bool:
        """Whether the last commit has this content at this path."""
        entry = self._entry(path)
        return entry is not None and any(entry[1] == name for name in self._object_names(path))

    def can_restore(self, path: str) -> bool:
        """Whether the content is committed there, or is in the index under any name."""
        entry = self._entry(path)
        return any(
            (entry and entry[1] == name) or self._index_holds(bytes.fromhex(name.decode()))
            for name in self._object_names(path)
        )

    def is_staged(self, path: str) -> bool:
        return any(self._index_holds(bytes.fromhex(name.decode())) for name in self._object_names(path))

    def is_in_commit(self, path: str) -> bool:
        return self._entry(path) is not None

    def is_tracked(self, path: str) -> bool:
        name = self._name(path)
        headers = len(name).to_bytes(2), (0x4000 | len(name)).to_bytes(2) + b"\x20\0"  # the second after `add -N`
        if self.is_in_commit(path) or any(self._index_holds(header + name + b"\0") for header in headers):
            return True
        shortens_names = any(index[7] == 4 for index in self._indexes)
        return shortens_names and self.is_staged(path)

    def is_ignored(self, path: str) -> bool:
        with self._reading():
            name = os.fsdecode(self._name(path)) + "/" * os.path.isdir(path)
            return bool(self._ignores.is_ignored(name)) and not self.is_in_commit(path)

    def is_excluded(self, path: str, patterns: tuple[str, ...]) -> bool | None:
        """Whether `git clean -e` with these patterns makes a file count as ignored. None where they leave it open."""
        with self._reading():
            names = self._name(path).split(b"/")
            for depth in range(1, len(names) + 1):  # nothing is taken back below an ignored folder
                name = b"/".join(names[:depth]) + b"/" * (depth < len(names))
                found = [rule for rule in _exclusions(patterns) if rule.match(name)]
                if found and (found[-1].is_exclude or depth == len(names)):
                    return bool(found[-1].is_exclude)
        return None

    @cached_property
    def branch(self) -> str | None:
        with self._reading():
            head = self._refs.read_ref(b"HEAD") or b""
        return os.fsdecode(head.removeprefix(b"ref: refs/heads/")) if head.startswith(b"ref: refs/heads/") else None

    def has_branch(self, name: str) -> bool:
        with self._reading():
            return bool(re.fullmatch(r"\w[\w/-]*", name) and self._refs.read_ref(b"refs/heads/" + os.fsencode(name)))

    def setting(self, *names: str) -> str | None:
        """A value of the repository's or the user's configuration, as in `setting("branch", "main", "merge")`."""
        if names == ("HEAD",):
            with self._reading():
                head = self._refs.read_ref(b"refs/remotes/origin/HEAD") or b""
            return os.fsdecode(head.partition(b"refs/remotes/origin/")[2]) or None
        *section, name = map(os.fsencode, names)
        with self._reading(), suppress(KeyError):
            return os.fsdecode(self._settings.get(tuple(section), name))
        return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Unreadable:
            raise
        except Exception as error:  # dulwich raises errors of many kinds
            cause = f"{type(error).__name__}: {error}"[:120]
            raise Unreadable(f"the repository in {self.root} is damaged ({cause})") from error

    def _name(self, path: str) -> bytes:
        return os.fsencode(path[len(self.root) :].lstrip("/"))

    def _entry(self, path: str) -> tuple[int, bytes] | None:
        folder, _, name = path.rpartition("/")
        return (_FOLDER, self._top) if len(path) <= len(self.root) else self._listing(folder).get(os.fsencode(name))

    def _listing(self, folder: str) -> dict[bytes, tuple[int, bytes]]:
        if folder not in self._listings:
            mode, tree = self._entry(folder) or (_SUBMODULE, b"")
            with self._reading():
                self._listings[folder] = _tree(self._common, tree) if tree and mode == _FOLDER else {}
        return self._listings[folder]

    @cached_property
    def _top(self) -> bytes:
        """The last commit's tree; empty before the first commit."""
        with self._reading():
            if self._refs.read_ref(b"HEAD") is None:
                raise ValueError("it has no HEAD")
            commit = self._refs.follow(b"HEAD")[1]
            return _top_of(self._common, commit) if commit else b""

    @cached_property
    def _refs(self) -> Any:
        if os.path.isdir(f"{self._own}/reftable"):
            from dulwich.reftable import ReftableRefsContainer

            return ReftableRefsContainer(self._own)
        from dulwich.refs import DiskRefsContainer

        return DiskRefsContainer(self._common, self._own)

    @cached_property
    def _settings(self) -> Any:
        from dulwich.config import ConfigFile, StackedConfig

        return StackedConfig([ConfigFile.from_path(f"{self._common}/config"), *StackedConfig.default_backends()])

    @cached_property
    def _ignores(self) -> Any:
        from dulwich.ignore import IgnoreFilter, IgnoreFilterManager, default_user_ignore_filter_path

        files = [f"{self._common}/info/exclude", os.path.expanduser(default_user_ignore_filter_path(self._settings))]
        ignores_case = self._settings.get_boolean((b"core",), b"ignorecase", False)
        filters = [IgnoreFilter.from_path(file, ignores_case) for file in files if os.path.isfile(file)]
        return IgnoreFilterManager(self.root, filters, ignorecase=ignores_case)

    @cached_property
    def _indexes(self) -> list[bytes]:
        """The index files. They are searched and not parsed, which is quick and works for sparse and split ones too.

        They are not mapped into memory, because on Windows git could then not replace them.
        """
        indexes = []
        for name in glob.glob(f"{glob.escape(self._own)}/index"):
            with self._reading(), open(name, "rb") as file:
                indexes.append(index := file.read())
                if index[:4] != b"DIRC":
                    raise ValueError("its index has no signature")
            for shared in glob.glob(f"{glob.escape(self._own)}/sharedindex.*"):
                with self._reading(), open(shared, "rb") as file:
                    if index.find(bytes.fromhex(shared.rpartition(".")[2])) >= 0:
                        indexes.append(file.read())
        return indexes

    def _index_holds(self, text: bytes) -> bool:
        return any(index.find(text) >= 0 for index in self._indexes)

    def _object_names(self, path: str) -> Iterator[bytes]:
        """The names under which git may have stored the file: as it is, with Unix line endings, or through LFS."""
        kind = "sha256" if len(self._top) == 64 else "sha1"

        def name_of(content: bytes) -> bytes:
            return hashlib.new(kind, b"blob %d\0%b" % (len(content), content)).hexdigest().encode()

        with open(path, "rb", buffering=0) as file:
            if (size := os.fstat(file.fileno()).st_size) <= _SMALL:
                yield name_of(content := file.read())
                if b"\r\n" in content:
                    yield name_of(content.replace(b"\r\n", b"\n"))
            else:
                yield hashlib.file_digest(file, lambda: hashlib.new(kind, b"blob %d\0" % size)).hexdigest().encode()
            if os.path.isdir(f"{self._common}/lfs"):
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                yield name_of(
                    f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n".encode()
                )


@lru_cache(16)
def _exclusions(patterns: tuple[str, ...]) -> list[Any]:
    from dulwich.ignore import Pattern

    return [Pattern(os.fsencode(pattern)) for pattern in patterns]


def _object(folder: str, name: bytes) -> bytes:
    from dulwich.object_format import SHA1, SHA256
    from dulwich.object_store import DiskObjectStore

    store: Any = DiskObjectStore(f"{folder}/objects", object_format=SHA256 if len(name) == 64 else SHA1)
    try:
        return bytes(store.get_raw(name)[1])
    except KeyError:
        raise ValueError(f"the object {name.decode()[:8]} is missing") from None
    finally:
        store.close()


@lru_cache(64)
def _top_of(folder: str, commit: bytes) -> bytes:
    return _object(folder, commit).split(None, 2)[1]


@lru_cache(512)
def _tree(folder: str, name: bytes) -> dict[bytes, tuple[int, bytes]]:
    from dulwich.objects import parse_tree

    return {entry: (mode, sha) for entry, mode, sha in parse_tree(_object(folder, name), len(name) // 2)}
