"""Gives a database the present schema: creates it in a new one, and migrates an old one."""

import sqlalchemy as sql

from guardrail.storage.tables import SCHEMA_VERSION, TABLES, review_indexes, schema

_LOCKS = {"sqlite": "BEGIN IMMEDIATE", "postgresql": f"SELECT pg_advisory_xact_lock({int.from_bytes(b'guard')})"}


def bring_up_to_date(connection: sql.Connection) -> int:
    """Returns the schema's version, which is above ours if a later release wrote it.

    All changes are one transaction, under a lock: a process that is killed leaves the database as it was, and of
    several that start together, one does the work.
    """
    with connection.begin():
        version = _version(connection)
    if version >= SCHEMA_VERSION:
        return version
    with connection.begin():
        connection.exec_driver_sql(_LOCKS[connection.dialect.name])
        if (version := _version(connection)) >= SCHEMA_VERSION:
            return version
        if version:
            from guardrail.storage.migrations import upgrade  # Alembic is slow to import

            upgrade(connection, version)
        else:
            TABLES.create_all(connection, checkfirst=False)
            for index in review_indexes(connection.dialect.name):
                index.create(connection)
        connection.execute(schema.insert(), {"version": SCHEMA_VERSION})
    return SCHEMA_VERSION


def _version(connection: sql.Connection) -> int:
    """Returns the schema's version, or 0 for a new database."""
    if not sql.inspect(connection).has_table(schema.name):
        return 0
    return connection.scalar(sql.select(sql.func.max(schema.c.version))) or 0
