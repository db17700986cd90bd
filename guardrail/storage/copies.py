"""Copies of files that git cannot restore, taken before a call changes them. They stay on this machine.

Each content is stored once, under its hash. A small note names each file that had it. Both appear by a rename, the
content first, so a process that is killed leaves either a whole copy or none.
"""

import hashlib
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from guardrail._util import system
from guardrail._util.hashing import fingerprint
from guardrail._util.home import COPIES_FOLDER, guardrail_home
from guardrail.errors import GuardrailError
from guardrail.policy import schema

_SWEEP_SECONDS = 600
_SAFE_SECONDS = 3600  # a younger copy never makes way for another
_PIECE, _MB = 1 << 20, 1_000_000


class CopyError(GuardrailError):
    """A copy cannot be made or put back."""


@dataclass(frozen=True)
class Copy:
    id: str
    path: str
    content: str  # its hash
    size: int
    mode: int
    time: float


class Copies:
    def __init__(self, settings: schema.Copies) -> None:
        self.folder = guardrail_home() / COPIES_FOLDER
        self._seconds, self._room = settings.keep_days * 86_400, settings.max_mb * _MB
        self._used, self._swept = 0, -float(_SWEEP_SECONDS)

    def keep(self, paths: Sequence[str]) -> None:
        try:
            if (needed := sum(map(os.path.getsize, paths))) > self._room:
                raise CopyError(f"it is {needed / _MB:,.1f} MB, and `copies.max_mb` is {self._room / _MB:g}")
            system.make_private_folder(self.folder.parent)
            system.make_private_folder(self.folder)
            for path in paths:
                self._keep(path)
        except OSError as error:
            raise CopyError(f"{error.strerror}: {error.filename or self.folder}") from None

    def expire_if_due(self) -> None:
        if time.monotonic() - self._swept >= _SWEEP_SECONDS:
            with suppress(OSError):
                self._sweep(0)

    def listed(self) -> list[Copy]:
        """Returns the copies that are kept, oldest first."""
        found = []
        for note in self.folder.glob("*.json"):
            with suppress(OSError, ValueError, TypeError):  # one that is damaged, or has just expired
                found.append(Copy(note.stem, **json.loads(note.read_bytes())))
        return sorted((copy for copy in found if (self.folder / copy.content).exists()), key=lambda copy: copy.time)

    def restore(self, copy: Copy) -> None:
        """Puts a copy back, after keeping a copy of the file that it replaces."""
        target = Path(copy.path)
        try:
            with open(self.folder / copy.content, "rb") as kept:  # open, so that making room cannot take it away
                if _hash_of(kept) != copy.content:
                    raise CopyError(f"The copy {copy.id} of {target} is damaged.")
                if target.is_file():
                    self._keep_replaced(copy.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                with _replacing(target, copy.mode) as file:
                    kept.seek(0)
                    shutil.copyfileobj(kept, file)
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise CopyError(f"Cannot restore {target}: {error.strerror}.") from None

    def _keep_replaced(self, path: str) -> None:
        try:
            self.keep([path])
        except CopyError as error:
            raise CopyError(f"{path} was left as it is, because no copy of it can be kept: {error}.") from None

    def _keep(self, path: str) -> None:
        with open(path, "rb") as file:
            status, content = os.fstat(file.fileno()), _hash_of(file)
            try:
                os.utime(self.folder / content)
            except FileNotFoundError:
                file.seek(0)
                content = self._store(file, status.st_size)
        note = {"path": path, "content": content, "size": status.st_size, "mode": stat.S_IMODE(status.st_mode)}
        with _replacing(self.folder / f"{fingerprint([path, content])}.json", 0o600) as written:
            written.write(json.dumps({**note, "time": time.time()}).encode())

    def _store(self, file: BinaryIO, size: int) -> str:
        """Stores a content under the hash of what was read, since the file may be changing. Returns that hash."""
        if self._used + size > self._room or time.monotonic() - self._swept >= _SWEEP_SECONDS:
            self._sweep(size)
        if self._used + size > self._room:
            raise CopyError(f"the copies of the last hour fill `copies.max_mb` ({self._room / _MB:g})")
        digest = hashlib.sha256()
        with _scratch_file(self.folder) as (scratch, name):
            while piece := file.read(_PIECE):
                digest.update(piece)
                scratch.write(piece)
            scratch.close()
            system.replace(name, self.folder / digest.hexdigest())
        self._used += size
        return digest.hexdigest()

    def _sweep(self, needed: int) -> None:
        """Deletes what has expired, then the oldest contents until there is room."""
        self._swept, now, files = time.monotonic(), time.time(), []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime, entry.stat().st_size * ("." not in entry.name), entry))
        self._used = sum(size for _, size, _ in files)
        for changed, size, entry in sorted(files, key=lambda file: file[0]):
            makes_way = entry.name.startswith(".") or (size and self._used + needed > self._room)
            if now - changed > (min(_SAFE_SECONDS, self._seconds) if makes_way else self._seconds):
                with suppress(PermissionError):  # on Windows, while it is being restored
                    Path(entry).unlink(missing_ok=True)
                    self._used -= size


def holds(copy: Copy) -> bool:
    """Whether the file already has this copy's content."""
    with suppress(OSError), open(copy.path, "rb") as file:
        return _hash_of(file) == copy.content
    return False


def _hash_of(file: BufferedReader) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _scratch_file(folder: Path) -> Iterator[tuple[BinaryIO, str]]:
    """Opens a file that only its owner can read. The caller renames it; after an error, it is removed."""
    descriptor, name = tempfile.mkstemp(prefix=".guardrail-", dir=folder)
    try:
        with open(descriptor, "wb") as file:
            system.close_to_others(Path(name))  # on Windows it has got its folder's permissions
            yield file, name
    except BaseException:
        Path(name).unlink(missing_ok=True)
        raise


@contextmanager
def _replacing(target: Path, mode: int) -> Iterator[BinaryIO]:
    with _scratch_file(target.parent) as (file, name):
        yield file
        file.close()
        if target.exists():  # on Windows, who may read a file is no part of its mode
            system.copy_permissions(target, Path(name))
        os.chmod(name, mode)
        system.replace(name, target)
