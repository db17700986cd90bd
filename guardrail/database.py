"""The SQLite database that holds the log and the state of conversations."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from platformdirs import user_data_path
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.schema import CreateIndex, CreateTable
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random

from guardrail.errors import LogError

SCHEMA_VERSION = 1
_BUSY_SECONDS = 5

_TABLES = sql.MetaData()
decisions = sql.Table(
    "decisions",
    _TABLES,
    sql.Column("number", sql.Integer, primary_key=True),
    sql.Column("id", sql.Text, nullable=False, unique=True),
    sql.Column("time", sql.Text, nullable=False),
    sql.Column("gate", sql.Text, nullable=False),
    sql.Column("agent", sql.Text),
    sql.Column("conversation", sql.Text, index=True),
    sql.Column("call_id", sql.Text),
    sql.Column("step", sql.JSON, nullable=False),
    sql.Column("catalogue", sql.Text),
    sql.Column("facts", sql.JSON),
    sql.Column("answer", sql.Text),
    sql.Column("probabilities", sql.JSON),
    sql.Column("confident", sql.Boolean, nullable=False),
    sql.Column("action", sql.Text, nullable=False),
    sql.Column("offered", sql.JSON),
    sql.Column("decided_by", sql.Text, nullable=False),
    sql.Column("reason", sql.Text, nullable=False),
    sql.Column("enforced", sql.Boolean, nullable=False),
    sql.Column("ran", sql.Boolean),  # unknown until the host reports it
    sql.Column("label", sql.JSON(none_as_null=True)),
    sql.Column("labelled_by", sql.Text),
    sql.Column("queued", sql.Text),  # why it awaits review: unsure, audit or miss
    sql.Column("sample_rate", sql.Float),  # the chance that such a row is queued
    sql.Column("ms", sql.Float, nullable=False),
    sql.Column("policy", sql.Text, nullable=False),
    sql.Column("model", sql.Text),
)
catalogues = sql.Table(  # a route step's tools, stored once for all the steps that share them
    "catalogues", _TABLES, sql.Column("id", sql.Text, primary_key=True), sql.Column("tools", sql.JSON, nullable=False)
)
conversations = sql.Table(
    "conversations",
    _TABLES,
    sql.Column("conversation", sql.Text, primary_key=True),
    sql.Column("topic", sql.Text, primary_key=True),
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("value", sql.JSON),
)


def guardrail_home() -> Path:
    return Path(os.environ.get("GUARDRAIL_HOME") or user_data_path("guardrail")).expanduser().absolute()


class Database:
    """Opens on first use, and again after a failure or a fork. Without a file it lives in memory."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._connection: sql.Connection | None = None
        self._locked_until = 0.0
        self._lock, self._process = threading.Lock(), os.getpid()

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        if self._process != os.getpid():  # the parent's connection must be neither used nor closed here
            self._inherited, self._connection = self._connection, None
            self._lock, self._process = threading.Lock(), os.getpid()
        with self._lock:
            if time.monotonic() < self._locked_until:  # one decision must not wait anew for each of its writes
                raise LogError(f"Cannot use the log {self.file}: database is locked")
            try:
                connection = self._connection = self._connection or self._open()
                with connection.begin():
                    yield connection
            except (SQLAlchemyError, OSError) as error:
                self._locked_until = time.monotonic() + 1 if "is locked" in str(error) else 0.0
                if self._connection and self.file:
                    self._connection.close()
                    self._connection = None
                raise LogError(f"Cannot use the log {self.file}: {getattr(error, 'orig', error)}") from error

    # SQLite does not wait by itself when several processes switch a new file to WAL at once.
    @retry(
        retry=retry_if_exception_message(match=".*is locked"),
        stop=stop_after_delay(_BUSY_SECONDS),
        wait=wait_random(0.01, 0.1),
        reraise=True,
    )
    def _open(self) -> sql.Connection:
        if self.file:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.file.touch(0o600)
        options: dict[str, Any] = {"timeout": _BUSY_SECONDS, "check_same_thread": False}
        url = sql.URL.create("sqlite", database=str(self.file or ":memory:"))
        connection = sql.create_engine(url, poolclass=sql.NullPool, connect_args=options).connect()
        version = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        if version > SCHEMA_VERSION:
            raise LogError(f"The log {self.file} has schema version {version}; upgrade Guardrail to use it.")
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        if not version:
            for table in _TABLES.sorted_tables:
                connection.execute(CreateTable(table, if_not_exists=True))
                for index in table.indexes:
                    connection.execute(CreateIndex(index, if_not_exists=True))
            connection.exec_driver_sql(f"PRAGMA user_version = {SCHEMA_VERSION}")
        connection.commit()
        return connection
