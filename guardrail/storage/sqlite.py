"""Connecting to a SQLite file, which several processes may share, and which its user may delete at any time."""

import os
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sql


def connect(url: sql.URL, wait: int) -> sql.Connection:
    if url.database != ":memory:":
        _create(Path(str(url.database)))
    options = {"timeout": wait, "check_same_thread": False}
    connection = sql.create_engine(url, poolclass=sql.NullPool, connect_args=options, hide_parameters=True).connect()
    for setting in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
        connection.exec_driver_sql(f"PRAGMA {setting}")
    connection.commit()
    return connection


def inodes(file: Path) -> list[int]:
    """Those of the file and its write-ahead file. They change when either is deleted or replaced."""
    found = []
    with suppress(FileNotFoundError):
        for name in (file, f"{file}-wal"):
            found.append(os.stat(name).st_ino)
    return found


def _create(file: Path) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    companions = [path for path in (Path(f"{file}-wal"), Path(f"{file}-shm")) if path.exists()]
    if not file.exists():
        for path in companions:  # of a deleted log; SQLite would take them for the new one's
            path.unlink(missing_ok=True)
    with suppress(FileExistsError):  # opening and closing a file in use would drop this process's locks on it
        file.touch(0o600, exist_ok=False)
