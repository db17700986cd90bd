"""Connects to a PostgreSQL server, which may be restarting, frozen or out of reach."""

import time
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sql
from psycopg.abc import PQGen

from guardrail.errors import LogError

T = TypeVar("T")


def parse_url(text: str) -> sql.URL:
    """Parses `log.url`. No error quotes it, because any piece of a malformed URL may be the password."""
    with suppress(ValueError, sql.exc.ArgumentError):
        url = sql.make_url(text)
        if "@" not in f"{url.host}{url.database}" and str(url.query.get("connect_timeout", 0)).isdecimal():
            return url.set(drivername="postgresql+psycopg")
    raise LogError(
        "`log.url` must have the form postgresql://user:password@host:port/database, with numbers for the port and "
        "any `connect_timeout`. In a password, write @ as %40."
    )


def connect(url: sql.URL, default_wait: int) -> sql.Connection:
    """Waits the URL's `connect_timeout` for the server or a lock, and twice that for the answer to a statement."""
    wait = int(str(url.query.get("connect_timeout", 0))) or default_wait
    options = {"connect_timeout": wait, "client_encoding": "utf8"}
    engine = sql.create_engine(url, poolclass=sql.NullPool, connect_args=options, hide_parameters=True)

    @sql.event.listens_for(engine, "do_connect")
    def connect_impatiently(dialect: Any, record: Any, arguments: Any, settings: Any) -> Any:
        driver = _ImpatientConnection.connect(*arguments, **settings)
        driver.patience = 2 * wait
        return driver

    connection = engine.connect()
    # The second setting frees the locks of a worker that froze in the middle of a transaction.
    connection.exec_driver_sql(f"SET lock_timeout = '{wait}s'; SET idle_in_transaction_session_timeout = '60s'")
    connection.commit()
    return connection


def has_hung_up(connection: sql.Connection) -> bool:
    """Whether the server has closed the connection.

    This needs no round trip: the first read takes the server's last message, and the second finds the end of input.
    """
    driver: Any = connection.connection.driver_connection
    with suppress(psycopg.Error):
        driver.pgconn.consume_input()
        driver.pgconn.consume_input()
    return bool(driver.closed)


class _ImpatientConnection(psycopg.Connection[Any]):
    """A connection that gives up on a frozen server. TCP would not, since the server's kernel still answers."""

    patience = float("inf")

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._in_time(gen), *arguments, **options)

    def _in_time(self, exchange: PQGen[T]) -> PQGen[T]:
        """Adds a deadline to an exchange. psycopg resumes it several times a second, even if nothing has arrived."""
        deadline = time.monotonic() + self.patience
        try:
            awaited = next(exchange)
            while (ready := (yield awaited)) or time.monotonic() < deadline:
                awaited = exchange.send(ready)
        except StopIteration as end:
            answer: T = end.value
            return answer
        self.pgconn.finish()
        raise psycopg.OperationalError(f"the server did not answer within {self.patience:g} s")
