"""The connection to the database: a SQLite file, memory, or a PostgreSQL server."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.schema import CreateIndex, CreateTable
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random

from guardrail._util.extras import require
from guardrail._util.home import LOG_FILE, guardrail_home
from guardrail.errors import LogError
from guardrail.storage.tables import SCHEMA_VERSION, TABLES, decisions, review_indexes, schema

_WAIT_SECONDS = 5  # for a lock, or for a server that is restarting
_REST_SECONDS = 1  # after that wait was in vain, so that one decision does not wait anew for each of its writes
_PASSING = re.compile(
    r"(?s).*(?:is locked|Connection (?:refused|reset)|the database system is|No such file|closed the|terminating)"
)
_SCHEMA_LOCK = 0x6775617264  # any number, for PostgreSQL's advisory lock


class Database:
    """Opens on first use, and again after a failure or a fork. `location` is a file, a URL, or None for memory."""

    def __init__(self, location: Path | str | None) -> None:
        self.file = location if isinstance(location, Path) else None
        if isinstance(location, str):
            require("psycopg", "postgres")
            from guardrail.storage import postgres

            self._postgres, self._url = postgres, postgres.parse_url(location)
            self.name = str(self._url.set(drivername="postgresql", query={}))  # hides the password
        else:
            self.name = str(location or ":memory:")
            self._url = sql.URL.create("sqlite", database=self.name)
        self.dialect = self._url.get_backend_name()
        self._connection: sql.Connection | None = None
        self._resting: tuple[float, str] = (0.0, "")
        self._lock, self._process = threading.Lock(), os.getpid()

    @classmethod
    def of_log(cls, url: str | None) -> Self:
        """The database that a policy's `log.url` names, else the user's own file."""
        return cls(url or guardrail_home() / LOG_FILE)

    def insert(self, build: Callable[[Any], sql.Executable]) -> sql.Executable:
        """An insert that handles conflicts. `build` gets this dialect's `insert` function, and is called once."""
        return _built(build, self.dialect)

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        if self._process != os.getpid():  # the parent's connection must be neither used nor closed here
            _inherited.append(self._connection)
            self._connection, self._lock, self._process = None, threading.Lock(), os.getpid()
        with self._lock:
            if (started := time.monotonic()) < self._resting[0]:
                raise LogError(self._resting[1])
            try:
                connection = self._connect()
                with connection.begin():
                    yield connection
            except (SQLAlchemyError, OSError) as error:
                cause = f"Cannot use the log {self.name}: {str(getattr(error, 'orig', error)).splitlines()[0]}"
                if time.monotonic() - started > _REST_SECONDS:
                    self._resting = time.monotonic() + _REST_SECONDS, cause
                if self._connection and self.name != ":memory:":
                    self._connection.invalidate()
                    self._connection = None
                raise LogError(cause) from error

    def _connect(self) -> sql.Connection:
        if self._connection and self.dialect == "postgresql" and self._postgres.has_hung_up(self._connection):
            self._connection.invalidate()
            self._connection = None
        self._connection = self._connection or self._open()
        return self._connection

    # SQLite does not wait by itself when several processes switch a new file to WAL at once.
    @retry(
        retry=retry_if_exception_message(match=_PASSING),
        stop=stop_after_delay(_WAIT_SECONDS),
        wait=wait_random(0.01, 0.1),
        reraise=True,
    )
    def _open(self) -> sql.Connection:
        connection = self._open_sqlite() if self.dialect == "sqlite" else self._open_postgres()
        has_tables = sql.inspect(connection).has_table(schema.name)
        version = connection.scalar(sql.select(sql.func.max(schema.c.version))) if has_tables else None
        if version is None:
            for table in TABLES.sorted_tables:
                connection.execute(CreateTable(table, if_not_exists=True))
            for index in [*decisions.indexes, *review_indexes(self.dialect)]:
                connection.execute(CreateIndex(index, if_not_exists=True))
            connection.execute(self.insert(_first_version), {"version": SCHEMA_VERSION})
        connection.commit()
        if version and version > SCHEMA_VERSION:
            raise LogError(f"The log {self.name} has schema version {version}; upgrade Guardrail to use it.")
        return connection

    def _open_sqlite(self) -> sql.Connection:
        if self.file:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # opening and closing a file in use would drop this process's locks on it
                self.file.touch(0o600, exist_ok=False)
        options = {"timeout": _WAIT_SECONDS, "check_same_thread": False}
        engine = sql.create_engine(self._url, poolclass=sql.NullPool, connect_args=options, hide_parameters=True)
        connection = engine.connect()
        for setting in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
            connection.exec_driver_sql(f"PRAGMA {setting}")
        return connection

    def _open_postgres(self) -> sql.Connection:
        connection = self._postgres.connect(self._url, _WAIT_SECONDS)
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")  # workers start together
        return connection


_inherited: list[sql.Connection | None] = []


@cache
def _built(build: Callable[[Any], sql.Executable], dialect: str) -> sql.Executable:
    return build(import_module(f"sqlalchemy.dialects.{dialect}").insert)


def _first_version(insert: Any) -> Any:
    return insert(schema).on_conflict_do_nothing()
