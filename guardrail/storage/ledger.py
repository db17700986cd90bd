"""Holds the stores that `budget`, `after` and `from` use, and the clock by which their rows expire."""

import time
from typing import Self

import sqlalchemy as sql

from guardrail.storage.budgets import Budgets
from guardrail.storage.database import Database
from guardrail.storage.sightings import Sightings
from guardrail.storage.tables import shares, sightings, totals

_AT_ONCE = 500  # rows per table, so that no decision waits long


class Ledger:
    def __init__(self, database: Database) -> None:
        self.budgets, self.sightings = Budgets(database), Sightings(database)
        self.stopped_at: float | None = None  # a fixed time, for a policy's test or a replay
        self._database, self._next_sweep = database, 0.0

    @classmethod
    def of_existing_log(cls, url: str | None) -> Self:
        """Returns a ledger for a guard that logs nothing itself. It creates no log."""
        database = Database.of_log(url)
        return cls(Database(None) if database.is_missing else database)

    @property
    def now(self) -> float:
        return time.time() if self.stopped_at is None else self.stopped_at

    def sweep_if_due(self) -> None:
        """Deletes some expired rows, once a second unless more are left. Raises LogError."""
        if (now := self.now) >= self._next_sweep and not delete_expired(self._database, now):
            self._next_sweep = now + 1


def delete_expired(database: Database, now: float) -> bool:
    """Deletes some expired rows, and returns whether more may be left. It skips locked rows, and so cannot deadlock."""
    counts = []
    with database.transaction() as connection:
        for table in (totals, shares, sightings):
            key = list(table.primary_key)
            expired = sql.select(*key).where(table.c.expires <= now).limit(_AT_ONCE).with_for_update(skip_locked=True)
            counts.append(connection.execute(sql.delete(table).where(sql.tuple_(*key).in_(expired))).rowcount)
    return _AT_ONCE in counts
