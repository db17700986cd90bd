"""The connection to the database: a SQLite file, memory, or a PostgreSQL server."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakSet

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random

from guardrail._util import threads
from guardrail._util.extras import require
from guardrail._util.hashing import fingerprint
from guardrail._util.home import LOG_FILE, guardrail_home
from guardrail.errors import LogError
from guardrail.storage import sqlite
from guardrail.storage.direct import DirectTransaction
from guardrail.storage.tables import SCHEMA_VERSION, schema
from guardrail.storage.versions import bring_up_to_date

T = TypeVar("T")

_WAIT_SECONDS = 5  # for a lock, or for a server that is restarting
_SLOW_SECONDS = 1  # a failure that takes longer starts an outage
_PROBE_SECONDS = 0.2
_PASSING = re.compile(
    r"(?s).*(?:is locked|Connection (?:refused|reset)|the database system is|No such file|closed the|terminating)"
)
_EMPTY_WRITE = sql.delete(schema).where(schema.c.version == 0)


class Database:
    """The log's database. `location` is a file, a URL, or None for memory.

    It opens on first use, and again after a failure, a fork or the file's deletion. Once one caller has waited for it
    in vain, later callers fail at once, until a background thread finds that it answers again.
    """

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
        self._lock = threading.RLock()
        self._connection: sql.Connection | None = None
        self._inodes: object = None
        self._outage: str | None = None
        with _registering:
            _databases.add(self)

    @classmethod
    def of_log(cls, url: str | None) -> Self:
        """The database that a policy's `log.url` names, else the user's own file."""
        return cls(url or guardrail_home() / LOG_FILE)

    @property
    def is_missing(self) -> bool:
        """Whether it is a file that does not exist yet. Using the database would create that file."""
        return bool(self.file and not self.file.exists())

    @cached_property
    def identity(self) -> str:
        """A hash of its address without the password."""
        return fingerprint(str(self._url.difference_update_query(["password", "connect_timeout"])))

    def insert(self, build: Callable[[Any], sql.Executable]) -> sql.Executable:
        """Returns an insert that handles conflicts. `build` is called once, with this dialect's `insert` function."""
        return _built(build, self.dialect)

    def transaction(self) -> AbstractContextManager[sql.Connection]:
        """Commits at the end of the `with` block. It raises LogError if the database cannot be used."""
        return self._using(_begun)

    def direct_transaction(self) -> AbstractContextManager[DirectTransaction]:
        """A faster and more limited `transaction`, for the few statements that every decision runs."""
        return self._using(DirectTransaction)

    @contextmanager
    def _using(self, begin: Callable[[sql.Connection], AbstractContextManager[T]]) -> Iterator[T]:
        self._check()
        with self._lock:
            self._check()  # the caller that held the lock may have waited in vain
            started = time.monotonic()
            try:
                with begin(self._connect()) as transaction:
                    yield transaction
            except (SQLAlchemyError, OSError) as error:
                cause = f"Cannot use the log {self.name}: {str(getattr(error, 'orig', error)).splitlines()[0]}"
                self._disconnect()
                if time.monotonic() - started > _SLOW_SECONDS:
                    self._outage = cause
                    threads.start(self._outlast_outage)
                raise LogError(cause) from error

    def _check(self) -> None:
        if outage := self._outage:
            raise LogError(outage)

    def _outlast_outage(self) -> None:
        """Tries to write until the database answers promptly again, even if with an error."""
        while self._outage:
            time.sleep(_PROBE_SECONDS)
            with self._lock:
                started = time.monotonic()
                try:
                    with _begun(self._connect()) as connection:
                        connection.execute(_EMPTY_WRITE)
                except (SQLAlchemyError, OSError, LogError):
                    self._disconnect()
                    if time.monotonic() - started > _SLOW_SECONDS:
                        continue
                self._outage = None
                return

    def _connect(self) -> sql.Connection:
        if self._connection and self._is_stale(self._connection):
            self._disconnect()
        self._connection = self._connection or self._open()
        return self._connection

    def _is_stale(self, connection: sql.Connection) -> bool:
        if self.file:  # SQLite would go on writing to a deleted file, without an error
            return not self._inodes or sqlite.inodes(self.file) != self._inodes
        return self.dialect == "postgresql" and self._postgres.has_hung_up(connection)

    def _disconnect(self) -> None:
        if self._connection and self.name != ":memory:":
            self._connection.invalidate()
            self._connection = None

    # SQLite does not wait by itself when several processes switch a new file to WAL at once.
    @retry(
        retry=retry_if_exception_message(match=_PASSING),
        stop=stop_after_delay(_WAIT_SECONDS),
        wait=wait_random(0.01, 0.1),
        reraise=True,
    )
    def _open(self) -> sql.Connection:
        connect = sqlite.connect if self.dialect == "sqlite" else self._postgres.connect
        connection = connect(self._url, _WAIT_SECONDS)
        with ExitStack() as on_failure:
            on_failure.callback(connection.invalidate)
            if (version := bring_up_to_date(connection)) > SCHEMA_VERSION:
                raise LogError(f"The log {self.name} has schema version {version}; upgrade Guardrail to use it.")
            on_failure.pop_all()
        self._inodes = self.file and sqlite.inodes(self.file)
        return connection


@contextmanager
def _begun(connection: sql.Connection) -> Iterator[sql.Connection]:
    with connection.begin():
        yield connection


@cache
def _built(build: Callable[[Any], sql.Executable], dialect: str) -> sql.Executable:
    return build(import_module(f"sqlalchemy.dialects.{dialect}").insert)


_databases: WeakSet[Database] = WeakSet()
_registering = threading.RLock()
_held_for_fork = ExitStack()
_inherited: list[sql.Connection | None] = []


def _before_fork() -> None:
    """Closes SQLite connections, or a child would inherit their mutexes and believe that it holds their locks."""
    _held_for_fork.enter_context(_registering)
    for database in [database for database in _databases if database.dialect == "sqlite"]:
        _held_for_fork.enter_context(database._lock)
        with suppress(SQLAlchemyError):
            database._disconnect()


def _after_fork() -> None:
    _held_for_fork.pop_all().close()


def _in_child() -> None:
    _after_fork()
    for database in _databases:
        database._outage = None
        if database.dialect == "postgresql":  # the parent's connection must be neither used nor closed here
            _inherited.append(database._connection)
            database._connection, database._lock = None, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
