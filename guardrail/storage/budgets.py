"""Stores the totals of budgets. Each is kept in about 100 slices of its window, so a check reads only 100 rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from guardrail._util.hashing import fingerprint
from guardrail.policy.conditions import canonical
from guardrail.storage.database import Database
from guardrail.storage.tables import shares, totals

UNIT = 1_000_000  # amounts are whole numbers of millionths, so that sums are exact

_SLICES = 100
_LOCK = -1  # every taker first writes the row with this slice, so takers wait for each other
_FOR_GOOD = 1e12  # seconds
_RETURNABLE_SECONDS = 7 * 86_400

_OF_BUDGET = totals.c.budget == sql.bindparam("of")
_TOTAL = sql.select(sql.func.sum(totals.c.amount)).where(_OF_BUDGET, totals.c.expires > sql.bindparam("now"))
_SUBTRACT = (
    sql.update(totals)
    .where(_OF_BUDGET, totals.c.slice == sql.bindparam("at"), totals.c.amount >= sql.bindparam("less"))
    .values(amount=totals.c.amount - sql.bindparam("less"))
)
_CLOSE = sql.delete(shares).where(shares.c.id == sql.bindparam("id")).returning(shares)
_CALL_ID = sql.bindparam("call_id", type_=sql.Text)
_LATEST_OPEN = (
    sql.select(shares.c.id)
    .where(shares.c.call == sql.bindparam("call"), sql.func.coalesce(shares.c.call_id == _CALL_ID, sql.true()))
    .order_by(shares.c.expires.desc())
    .limit(1)
)


@dataclass(frozen=True, slots=True)
class Share:
    """The amount that one call takes from one total."""

    budget: str
    amount: int
    most: int
    window: float | None
    owners: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Spender:
    """Identifies a call, so that its result can find its shares."""

    conversation: str | None
    call: str
    call_id: str | None


def owner(name: str, value: Any) -> str:
    """Hashes a `per` name (without `context.`) and its value. Values that differ in case or spelling hash alike."""
    return fingerprint([name, canonical(value.strip().casefold() if isinstance(value, str) else value)])


class Budgets:
    """Every method raises LogError if the database cannot be used."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def short_of(self, wanted: Sequence[Share], now: float) -> Share | None:
        """Returns the first share that does not fit, and takes nothing."""
        with self._database.transaction() as connection:
            return _first_short(connection, wanted, now)

    def take(
        self, verdict_id: str, spender: Spender, wanted: Sequence[Share], now: float, *, force: bool = False
    ) -> Share | None:
        """Takes every share, or none and returns one that does not fit. With `force`, all fit."""
        add, in_order = self._database.insert(_add), sorted(wanted, key=lambda share: share.budget)  # avoids deadlocks
        with self._database.transaction() as connection:
            connection.execute(add, [_row(share, now) | {"slice": _LOCK, "amount": 0} for share in in_order])
            if not force and (short := _first_short(connection, wanted, now)):
                return short
            connection.execute(add, rows := [_row(share, now) for share in in_order])
            call = {"id": verdict_id, "conversation": spender.conversation, **_names(spender)}
            opened = [row | call | {"expires": min(row["expires"], now + _RETURNABLE_SECONDS)} for row in rows]
            connection.execute(self._database.insert(_open), opened)
        return None

    def give_back(self, verdict_id: str) -> None:
        """Returns a verdict's shares to their totals. It does nothing the second time, or after the call succeeded."""
        with self._database.transaction() as connection:
            _close(connection, verdict_id, give_back=True)

    def settle(self, spender: Spender, *, failed: bool) -> bool:
        """Gives a call's shares back if it failed, and else spends them for good. Returns whether it had any."""
        with self._database.transaction() as connection:
            if verdict_id := connection.scalar(_LATEST_OPEN, _names(spender)):
                _close(connection, verdict_id, give_back=failed)
        return bool(verdict_id)

    def forget(self, name: str, value: Any) -> None:
        """Erases the totals that are kept per this value of `context.NAME`, or of an argument of that name."""
        with self._database.transaction() as connection:
            theirs = totals.c.owners.contains(owner(name, value))
            connection.execute(sql.delete(shares).where(shares.c.budget.in_(sql.select(totals.c.budget).where(theirs))))
            connection.execute(sql.delete(totals).where(theirs))


def _first_short(connection: sql.Connection, wanted: Sequence[Share], now: float) -> Share | None:
    for share in wanted:
        if int(connection.scalar(_TOTAL, {"of": share.budget, "now": now}) or 0) + share.amount > share.most:
            return share
    return None


def _close(connection: sql.Connection, verdict_id: str, *, give_back: bool) -> None:
    closed = sorted(connection.execute(_CLOSE, {"id": verdict_id}), key=lambda row: row.budget)
    if closed and give_back:
        connection.execute(_SUBTRACT, [{"of": row.budget, "at": row.slice, "less": row.amount} for row in closed])


def _row(share: Share, now: float) -> dict[str, Any]:
    window = share.window or _FOR_GOOD
    place = {"budget": share.budget, "slice": int(now * _SLICES / window), "owners": " ".join(share.owners)}
    return {**place, "amount": share.amount, "expires": now + window}


def _names(spender: Spender) -> dict[str, str | None]:
    call_id = None if spender.call_id is None else fingerprint(spender.call_id)
    return {"call": fingerprint([spender.conversation, spender.call]), "call_id": call_id}


def _add(insert: Any) -> Any:
    """Adds an amount to a slice, which then expires with its latest share."""
    statement, old = insert(totals), totals.c
    new = statement.excluded
    later = sql.case((new.expires > old.expires, new.expires), else_=old.expires)
    changes = {"amount": old.amount + new.amount, "expires": later}
    return statement.on_conflict_do_update(index_elements=list(totals.primary_key), set_=changes)


def _open(insert: Any) -> Any:
    return insert(shares).on_conflict_do_nothing()
