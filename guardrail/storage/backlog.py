"""Rows that could not be written. They wait in files, so that they outlive the process."""

import atexit
import itertools
import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import DataError, IntegrityError

from guardrail._util import system, threads
from guardrail._util.files import replace_file
from guardrail._util.home import UNWRITTEN_FOLDER, guardrail_home
from guardrail.errors import GuardrailError, LogError
from guardrail.storage.database import Database

Row = dict[str, Any]

_MOST_IN_MEMORY = 10_000
_RETRY_SECONDS = 1
_numbers = itertools.count()  # for rows within one tick of the clock, which on Windows is 16 ms


class Backlog:
    """Every process that uses the same database sees the same files. `write` must tolerate getting a row twice."""

    def __init__(self, database: Database, write: Callable[[Row], None]) -> None:
        self._write = write
        self._folder = guardrail_home() / UNWRITTEN_FOLDER / database.identity
        self._in_memory: dict[str, Row] = {}  # by file name, where no file can be written
        self._names: dict[str, str] = {}  # the file names of this process's rows, by id
        self._retrying: dict[int, threading.Lock] = {}  # by process

    def add(self, row: Row) -> None:
        self._names[row["id"]] = name = f"{time.time_ns()}-{os.getpid()}-{next(_numbers):012}.json"
        self._keep(name, row)
        self.resume()

    def update(self, row_id: str | None, columns: Row) -> None:
        """Adds to the `updates` of the row, if it is waiting."""
        if (name := self._names.get(row_id or "")) and (row := self._read(name)):
            self._keep(name, row | {"updates": row.get("updates", {}) | columns})
            self.resume()

    def resume(self) -> None:
        """Keeps retrying in the background while any rows wait, including those that another process left."""
        retrying = self._retrying.setdefault(os.getpid(), threading.Lock())
        if not retrying.locked() and self._waiting() and retrying.acquire(blocking=False):
            atexit.register(self.flush)
            threads.start(lambda: self._retry(retrying))

    def flush(self) -> None:
        """Writes the waiting rows, oldest first, if it can."""
        for name in self._waiting():
            try:
                if row := self._read(name):
                    self._write(row)
            except LogError as error:
                if isinstance(error.__cause__, DataError | IntegrityError):
                    continue  # a row that the database will never take must not hold up the rest
                return
            if self._read(name) == row:  # or it has just been updated, and is written again next time
                self._in_memory.pop(name, None)
                self._names.pop(row["id"] if row else "", None)
                with suppress(OSError):
                    (self._folder / name).unlink()

    def _retry(self, retrying: threading.Lock) -> None:
        while self._waiting():
            time.sleep(_RETRY_SECONDS)
            self.flush()
        atexit.unregister(self.flush)
        retrying.release()
        self.resume()  # a row may have come in between

    def _waiting(self) -> list[str]:
        return sorted({*self._in_memory, *(file.name for file in self._folder.glob("*.json"))})

    def _read(self, name: str) -> Row | None:
        """Returns None if another process has written the row, or a power cut has left its file empty."""
        with suppress(OSError, ValueError):
            return self._in_memory.get(name) or dict(json.loads((self._folder / name).read_bytes()))
        return None

    def _keep(self, name: str, row: Row) -> None:
        try:
            for folder in (self._folder.parents[1], self._folder.parent, self._folder):
                system.make_private_folder(folder)
            replace_file(self._folder / name, json.dumps(row).encode())
            self._in_memory.pop(name, None)
        except (OSError, GuardrailError):
            if name in self._in_memory or len(self._in_memory) < _MOST_IN_MEMORY:
                self._in_memory[name] = row
