"""Connecting to a SQLite file, which several processes may share, and which its user may delete at any time."""

import os
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sql

from guardrail._util import system


def connect(url: sql.URL, wait: int) -> sql.Connection:
    file = None if url.database == ":memory:" else Path(str(url.database))
    if file:
        _create(file)
    options = {"timeout": wait, "check_same_thread": False}
    connection = sql.create_engine(url, poolclass=sql.NullPool, connect_args=options, hide_parameters=True).connect()
    for setting in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
        connection.exec_driver_sql(f"PRAGMA {setting}")
    if file:
        connection.exec_driver_sql("PRAGMA schema_version")  # reading makes the companions
        for companion in _companions(file):
            with suppress(OSError):  # on Windows they get the folder's permissions
                system.copy_permissions(file, companion)
    connection.commit()
    return connection


def inodes(file: Path) -> list[int]:
    """Those of the file and its write-ahead file. They change when either is deleted or replaced."""
    found = []
    with suppress(FileNotFoundError):
        for name in (file, f"{file}-wal"):
            found.append(os.stat(name).st_ino)
    return found


def _companions(file: Path) -> list[Path]:
    return [path for path in (Path(f"{file}-wal"), Path(f"{file}-shm")) if path.exists()]


def _create(file: Path) -> None:
    system.make_private_folder(file.parent)
    companions = _companions(file)
    if not file.exists():
        for path in companions:  # of a deleted log; SQLite would take them for the new one's
            path.unlink(missing_ok=True)
    with suppress(FileExistsError):  # opening and closing a file in use would drop this process's locks on it
        system.make_private_file(file)
