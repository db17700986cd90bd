"""Counting the log's decisions, from the indexes `traffic` and `stops` alone.

`traffic` keeps decisions of one kind together, in the order of time. To count one range of it for each kind and period
is several times faster than GROUP BY.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from datetime import datetime
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self, get_args

import sqlalchemy as sql

from guardrail.steps import STEP_TYPES, RiskStep
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.scope import Scope, is_between, local_time
from guardrail.storage.tables import decisions
from guardrail.verdict import DecidedBy

_columns = decisions.c
_ANY_ENDING = (_columns.action.in_(["allow", "ask", "deny"]), _columns.decided_by.in_(get_args(DecidedBy)))


class Kind(NamedTuple):
    """The columns with which `traffic` starts."""

    enforced: bool
    gate: str
    action: str
    decided_by: str
    cause: str | None

    @property
    def is_call(self) -> bool:
        return STEP_TYPES.get(self.gate) is RiskStep


class Stops(NamedTuple):
    """How often a command or a tool was stopped."""

    stopped: str
    times: int
    approved: int
    was_refused: bool  # ever, also outside the scope
    newest: int | None  # the row's number; None if it has just been deleted


class Traffic:
    """Every method raises LogError if the log cannot be used."""

    def __init__(self, log: DecisionLog, scope: Scope) -> None:
        self._database, self.scope = log.database, scope

    @cached_property
    def kinds(self) -> list[Kind]:
        """All that the log holds, also outside the scope."""
        with self._database.transaction() as connection:
            return [kind for enforced in (True, False) for kind in _kinds_after(connection, [enforced])]

    def within(self, scope: Scope) -> Self:
        """The same log, in another scope."""
        other = copy(self)
        other.scope, other.kinds = scope, self.kinds
        return other

    def span(self, kinds: Iterable[Kind]) -> tuple[datetime, datetime] | None:
        """In local time: the first and last decision in the scope's days, of any agent and project."""
        times = sql.select(_columns.time).where(is_between(*self.scope.bounds)).limit(1)
        ends = (times.order_by(_columns.time), times.order_by(_columns.time.desc()))
        found = [moment for _, [row] in self._values(kinds, *ends) for moment in row if moment]
        return (local_time(min(found)), local_time(max(found))) if found else None

    def count(self, kinds: Iterable[Kind], cuts: Sequence[datetime] = ()) -> dict[Kind, list[int]]:
        """For each kind that the scope holds: its decisions before the first cut, between the cuts, and after them."""
        start, end = self.scope.bounds
        edges = [start, *(min(max(timestamp(cut), start), end) for cut in cuts), end]
        counting = sql.select(sql.func.count()).select_from(decisions).where(*self.scope.at_any_time())
        ranges = (counting.where(is_between(*pair)) for pair in pairwise(edges))
        return {kind: list(row) for kind, [row] in self._values(kinds, *ranges) if any(row)}

    def newest(self, kinds: Iterable[Kind], most: int) -> list[int]:
        """The numbers of the scope's newest rows of these kinds, newest first."""
        rows = self._newest_of_each(kinds, most, _columns.time, _columns.number)
        return [number for _, number in sorted(rows, reverse=True)[:most]]

    def recent_names(self, most: int) -> tuple[list[str], list[str]]:
        """The projects and the agents of so many of the newest rows of each kind."""
        rows = self._newest_of_each(self.kinds, most, _columns.project, _columns.agent)
        return sorted({project for project, _ in rows if project}), sorted({agent for _, agent in rows if agent})

    def most_stopped(self, most: int) -> list[Stops]:
        stopped, times, within = _columns.stopped, sql.func.count(), self.scope.conditions()
        ranking = sql.select(stopped, times).where(stopped.is_not(None), *within).group_by(stopped)
        is_it, by_a_person = stopped == sql.bindparam("stopped"), _columns.decided_by == "person"
        ends = sql.select(_columns.number).where(is_it, *within, *_ANY_ENDING)  # each ending is in the order of time
        details = sql.select(
            sql.select(times).where(is_it, by_a_person, _columns.action == "allow", *within).scalar_subquery(),
            sql.select(1).where(is_it, by_a_person, _columns.action == "deny").exists(),
            ends.order_by(_columns.time.desc()).limit(1).scalar_subquery(),
        )
        with self._database.transaction() as connection:
            ranked = connection.execute(ranking.order_by(times.desc(), stopped).limit(most)).all()
            return [Stops(name, count, *connection.execute(details, {"stopped": name}).one()) for name, count in ranked]

    def _newest_of_each(self, kinds: Iterable[Kind], most: int, *columns: sql.Column[Any]) -> list[Any]:
        query = sql.select(*columns).where(*self.scope.conditions()).order_by(_columns.time.desc()).limit(most)
        return [tuple(row) for _, rows in self._for_each(kinds, query.where) for row in rows]

    def _values(self, kinds: Iterable[Kind], *queries: sql.Select[Any]) -> list[tuple[Kind, Sequence[Any]]]:
        """For each kind, one row that holds the value of each query."""
        return self._for_each(kinds, lambda kind: sql.select(*(each.where(kind).scalar_subquery() for each in queries)))

    def _for_each(
        self, kinds: Iterable[Kind], build: Callable[[sql.ColumnElement[bool]], sql.Select[Any]]
    ) -> list[tuple[Kind, Sequence[Any]]]:
        """`build` makes a query from the condition that a row is of the kind."""
        query = cache(lambda has_cause: build(_is_of_kind(has_cause)))
        kinds = [kind for kind in kinds if kind.is_call or not self.scope.project]
        with self._database.transaction() as connection:
            return [(kind, connection.execute(query(bool(kind.cause)), kind._asdict()).all()) for kind in kinds]


def _starts_with(names: Sequence[str]) -> sql.ColumnElement[bool]:
    return sql.and_(*(_columns[name] == sql.bindparam(name) for name in names))


def _is_of_kind(has_cause: bool) -> sql.ColumnElement[bool]:
    """Rows of schema 1 have no cause."""
    return _starts_with(Kind._fields) if has_cause else _starts_with(Kind._fields[:-1]) & _columns.cause.is_(None)


def _kinds_after(connection: sql.Connection, known: list[Any]) -> Iterator[Kind]:
    """Jumps from each value of the next column to the following one, since DISTINCT would read the whole index."""
    given = dict(zip(Kind._fields, known, strict=False))
    if len(known) == len(Kind._fields):
        yield Kind(*known)
        return
    if len(known) == len(Kind._fields) - 1 and connection.scalar(_ANY_WITHOUT_CAUSE, given):
        yield Kind(**given, cause=None)
    value = ""
    while value := connection.scalar(_NEXT_VALUE[len(known)], given | {"after": value}):
        yield from _kinds_after(connection, [*known, value])


_ANY_WITHOUT_CAUSE = sql.select(sql.select(1).where(_is_of_kind(has_cause=False)).exists())
_NEXT_VALUE = {
    at: sql.select(sql.func.min(_columns[name])).where(
        _starts_with(Kind._fields[:at]), _columns[name] > sql.bindparam("after")
    )
    for at, name in enumerate(Kind._fields)
    if at
}
