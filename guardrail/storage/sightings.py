"""Stores hashes of the values in a conversation's results and messages, for `after` and `from`. Each row expires."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql

from guardrail.storage.database import Database
from guardrail.storage.tables import sightings

_columns = sightings.c
_OF_KIND = sql.select(_columns.hashes).where(
    _columns.conversation == sql.bindparam("conversation"),
    _columns.kind == sql.bindparam("kind"),
    _columns.expires > sql.bindparam("now"),
)
_AT_KEY = _OF_KIND.where(_columns.key == sql.bindparam("key"))


class Sighting(NamedTuple):
    kind: str
    key: str
    hashes: str
    expires: float


class Sightings:
    """Every method raises LogError if the database cannot be used."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, conversation: str, seen: Sequence[Sighting]) -> None:
        """Stores sightings. Each replaces an earlier one of the same kind and key."""
        with self._database.transaction() as connection:
            rows = [{"conversation": conversation, **each._asdict()} for each in sorted(seen)]
            connection.execute(self._database.insert(_put), rows)

    def find(self, conversation: str, kind: str, now: float, key: str | None = None) -> Sequence[str]:
        with self._database.direct_transaction() as connection:
            given = {"conversation": conversation, "kind": kind, "now": now, "key": key}
            return [hashes for [hashes] in connection.execute(_OF_KIND if key is None else _AT_KEY, given)]


def _put(insert: Any) -> Any:
    statement = insert(sightings)
    renewed = {name: statement.excluded[name] for name in ("hashes", "expires")}
    return statement.on_conflict_do_update(index_elements=list(sightings.primary_key), set_=renewed)
