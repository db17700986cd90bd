"""Runs the statements of every decision on the driver itself, which takes a fifth of the time that SQLAlchemy needs.

SQLAlchemy still writes the SQL and converts the parameters. Rows come back as the driver's plain tuples.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler


class DirectTransaction:
    """Commits at the end of its `with` block. It raises the same errors as a SQLAlchemy connection."""

    def __init__(self, connection: sql.Connection) -> None:
        self._dialect = connection.dialect
        self._driver: Any = connection.connection.dbapi_connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            try:
                self._driver.commit()
                return
            except Exception as failure:
                error = failure
        with suppress(Exception):  # the connection may be lost
            self._driver.rollback()
        if isinstance(error, Exception):
            base = self._dialect.loaded_dbapi.Error
            raise DBAPIError.instance(None, None, error, base, dialect=self._dialect) from error

    def execute(self, statement: sql.Executable, parameters: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        """The statement must be built once and kept, and hold no IN with a list."""
        text, binds = _compiled(statement, self._dialect, tuple(parameters))
        values = [
            convert(parameters.get(name, default)) if convert else parameters.get(name, default)
            for name, default, convert in binds
        ]
        cursor, names = self._driver.cursor(), (name for name, _, _ in binds)
        cursor.execute(text, values if self._dialect.positional else dict(zip(names, values, strict=True)))
        return cursor.fetchall() if cursor.description else []


@lru_cache(256)
def _compiled(
    statement: sql.ClauseElement, dialect: sql.Dialect, names: tuple[str, ...]
) -> tuple[str, list[tuple[str, Any, Callable[[Any], Any] | None]]]:
    """The SQL and, in order, each parameter's name, its value in the statement, and its conversion."""
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    assert isinstance(compiled, SQLCompiler)
    return compiled.string, [
        (name, bind.value, bind.type.dialect_impl(dialect).bind_processor(dialect))
        for name in compiled.positiontup or dict.fromkeys(compiled.bind_names.values())
        for bind in [compiled.binds[name]]
    ]
