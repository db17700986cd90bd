"""Alembic's revisions of the schema. Each is named after the schema version that it leads to."""

import threading
from pathlib import Path

import sqlalchemy as sql
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

_FOLDER = Path(__file__).parent
_in_progress = threading.Lock()  # `alembic.op` serves one connection at a time


def upgrade(connection: sql.Connection, version: int) -> None:
    """Applies the revisions after `version`, within the caller's transaction.

    The table `schema_version`, which every release checks, takes the place of Alembic's own version table.
    """
    with _in_progress, Operations.context(MigrationContext.configure(connection)):
        revisions = ScriptDirectory(_FOLDER, version_locations=[_FOLDER]).walk_revisions()
        for revision in reversed(list(revisions)):
            if int(revision.revision) > version:
                revision.module.upgrade()
