"""Counting the log's decisions, from the indexes `traffic` and `stops` alone.

`traffic` keeps decisions of one kind together, in the order of time. To count one range of it for each kind and period
is several times faster than GROUP BY.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self, get_args

import sqlalchemy as sql

from guardrail.calls.files import from_system
from guardrail.errors import StepError
from guardrail.redact import redact
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.tables import decisions, is_named
from guardrail.verdict import DecidedBy

_columns = decisions.c
_DAYS_AGO = {"today": 0, "yesterday": 1}
_YEARS = range(1971, 3000)
_EARLIEST, _LATEST = "0", "9"  # they sort before and after every timestamp
_ANY_ENDING = (_columns.action.in_(["allow", "ask", "deny"]), _columns.decided_by.in_(get_args(DecidedBy)))


@dataclass(frozen=True)
class Scope:
    """The decisions to look at. Only calls belong to a project."""

    project: str | None = None
    agent: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # the first moment that is left out

    @classmethod
    def of(cls, project: str | None, agent: str | None, since: str | None, until: str | None) -> Self:
        """From what a person has typed. A day given as `until` counts whole."""
        start, end = _moment("since", since), _moment("until", until, is_end=True)
        if start and end and start >= end:
            raise StepError(f"`since` ({since}) lies after `until` ({until}).")
        return cls(from_system(project) if project else None, agent or None, start, end)

    @property
    def bounds(self) -> tuple[str, str]:
        return timestamp(self.since) if self.since else _EARLIEST, timestamp(self.until) if self.until else _LATEST

    @property
    def last_day(self) -> date | None:
        return (self.until - timedelta.resolution).date() if self.until else None

    def at_any_time(self) -> list[sql.ColumnElement[bool]]:
        conditions = [is_named(_columns.agent, self.agent)] if self.agent else []
        return conditions + ([_columns.project.in_({self.project, redact(self.project)})] if self.project else [])

    def conditions(self) -> list[sql.ColumnElement[bool]]:
        times = [_is_between(*self.bounds)] if self.since or self.until else []
        return [*self.at_any_time(), *times]


class Kind(NamedTuple):
    """The columns with which `traffic` starts."""

    enforced: bool
    gate: str
    action: str
    decided_by: str
    cause: str | None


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
        times = sql.select(_columns.time).where(_is_between(*self.scope.bounds)).limit(1)
        ends = (times.order_by(_columns.time), times.order_by(_columns.time.desc()))
        found = [moment for _, [row] in self._values(kinds, *ends) for moment in row if moment]
        return (local_time(min(found)), local_time(max(found))) if found else None

    def count(self, kinds: Iterable[Kind], cuts: Sequence[datetime] = ()) -> dict[Kind, list[int]]:
        """For each kind that the scope holds: its decisions before the first cut, between the cuts, and after them."""
        start, end = self.scope.bounds
        edges = [start, *(min(max(timestamp(cut), start), end) for cut in cuts), end]
        counting = sql.select(sql.func.count()).select_from(decisions).where(*self.scope.at_any_time())
        ranges = (counting.where(_is_between(*pair)) for pair in pairwise(edges))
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
        kinds = [kind for kind in kinds if kind.gate == "risk" or not self.scope.project]
        with self._database.transaction() as connection:
            return [(kind, connection.execute(query(bool(kind.cause)), kind._asdict()).all()) for kind in kinds]


def local_time(logged: str) -> datetime:
    return datetime.fromisoformat(logged).astimezone().replace(tzinfo=None)


def start_of_today() -> datetime:
    return datetime.combine(date.today(), time.min)


def _moment(name: str, text: str | None, *, is_end: bool = False) -> datetime | None:
    """In local time."""
    if not (text := (text or "").strip()):
        return None
    try:
        days_ago = _DAYS_AGO.get(text.lower())
        moment = datetime.fromisoformat(text) if days_ago is None else start_of_today() - timedelta(days_ago)
    except ValueError:
        moment = datetime.min
    if moment.year not in _YEARS:
        raise StepError(f"`{name}` takes today, yesterday, a day such as 2027-01-31, or a time: 2027-01-31T14:30.")
    if moment.tzinfo:
        moment = moment.astimezone().replace(tzinfo=None)
    return moment + timedelta(days=is_end and len(text) <= len("2027-01-31"))


def _is_between(start: str, end: str) -> sql.ColumnElement[bool]:
    return (_columns.time >= start) & (_columns.time < end)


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
