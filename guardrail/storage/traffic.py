"""Counting the log's decisions, from the indexes `traffic` and `stops` alone.

`traffic` keeps decisions of one kind together, in the order of time. To count one range of it for each kind and period
is several times faster than GROUP BY.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import sqlalchemy as sql

from guardrail.errors import StepError
from guardrail.redact import redact
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.tables import decisions, is_named

_columns = decisions.c
_DAYS_AGO = {"today": 0, "yesterday": 1}
_YEARS = range(1971, 3000)
_EARLIEST, _LATEST = "0", "9"  # they sort before and after every timestamp
_BY_A_PERSON = _columns.decided_by == "person"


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
        return cls(project or None, agent or None, start, end)

    @property
    def bounds(self) -> tuple[str, str]:
        return timestamp(self.since) if self.since else _EARLIEST, timestamp(self.until) if self.until else _LATEST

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


class StopCount(NamedTuple):
    stopped: str  # the command or tool
    times: int
    approved: int


class Traffic:
    """Every method raises LogError if the log cannot be used."""

    def __init__(self, log: DecisionLog, scope: Scope) -> None:
        self._database, self.scope = log.database, scope

    @cached_property
    def kinds(self) -> list[Kind]:
        """All that the log holds, also outside the scope."""
        with self._database.transaction() as connection:
            return [kind for enforced in (True, False) for kind in _kinds_after(connection, [enforced])]

    def span(self, kinds: Iterable[Kind]) -> tuple[datetime, datetime] | None:
        """In local time: the first and last decision in the scope's days, of any agent and project."""
        times = sql.select(_columns.time).where(_is_between(*self.scope.bounds)).limit(1)
        ends = (times.order_by(_columns.time), times.order_by(_columns.time.desc()))
        found = [moment for _, [row] in self._each(kinds, *ends) for moment in row if moment]
        return (local_time(min(found)), local_time(max(found))) if found else None

    def count(self, kinds: Iterable[Kind], cuts: Sequence[datetime] = ()) -> dict[Kind, list[int]]:
        """For each kind that the scope holds: its decisions before the first cut, between the cuts, and after them."""
        start, end = self.scope.bounds
        edges = [start, *(min(max(timestamp(cut), start), end) for cut in cuts), end]
        counting = sql.select(sql.func.count()).select_from(decisions).where(*self.scope.at_any_time())
        ranges = (counting.where(_is_between(*pair)) for pair in pairwise(edges))
        return {kind: list(row) for kind, [row] in self._each(kinds, *ranges) if any(row)}

    def newest(self, kinds: Iterable[Kind], most: int) -> list[int]:
        """The numbers of the scope's newest rows of these kinds, newest first."""
        rows = self._newest_of_each(kinds, most, _columns.time, _columns.number)
        return [number for _, number in sorted(rows, reverse=True)[:most]]

    def recent_names(self, most: int) -> tuple[list[str], list[str]]:
        """The projects and the agents of so many of the newest rows of each kind."""
        rows = self._newest_of_each(self.kinds, most, _columns.project, _columns.agent)
        return sorted({project for project, _ in rows if project}), sorted({agent for _, agent in rows if agent})

    def most_stopped(self, most: int) -> list[StopCount]:
        """The commands and tools that were stopped most often."""
        times, approved = sql.func.count(), sql.func.count().filter(_BY_A_PERSON, _columns.action == "allow")
        query = sql.select(_columns.stopped, times, approved).where(_columns.stopped.is_not(None))
        query = query.where(*self.scope.conditions()).group_by(_columns.stopped)
        with self._database.transaction() as connection:
            rows = connection.execute(query.order_by(times.desc(), sql.func.max(_columns.time).desc()).limit(most))
            return [StopCount(*row) for row in rows]

    def last_stop(self, stopped: str) -> int | None:
        """The number of the scope's newest row in which that was stopped."""
        query = sql.select(_columns.number).where(_columns.stopped == stopped, *self.scope.conditions())
        with self._database.transaction() as connection:
            return connection.scalar(query.order_by(_columns.time.desc()).limit(1))

    def was_ever_refused(self, stopped: str) -> bool:
        refusal = sql.exists().where(_columns.stopped == stopped, _BY_A_PERSON, _columns.action == "deny")
        with self._database.transaction() as connection:
            return bool(connection.scalar(sql.select(refusal)))

    def _newest_of_each(self, kinds: Iterable[Kind], most: int, *columns: sql.Column[Any]) -> list[Any]:
        query = sql.select(*columns).where(*self.scope.conditions()).order_by(_columns.time.desc()).limit(most)
        queries = {has_cause: query.where(_is_of_kind(has_cause)) for has_cause in (True, False)}
        return [tuple(row) for _, rows in self._run(kinds, queries) for row in rows]

    def _each(self, kinds: Iterable[Kind], *values: sql.Select[Any]) -> list[tuple[Kind, Sequence[Any]]]:
        """For each kind, one row that holds the value of each query."""
        queries = {
            has_cause: sql.select(*(value.where(is_of_kind).scalar_subquery() for value in values))
            for has_cause in (True, False)
            for is_of_kind in [_is_of_kind(has_cause)]
        }
        return self._run(kinds, queries)

    def _run(self, kinds: Iterable[Kind], queries: dict[bool, sql.Select[Any]]) -> list[tuple[Kind, Sequence[Any]]]:
        kinds = list(kinds)
        with self._database.transaction() as connection:
            return [(kind, connection.execute(queries[bool(kind.cause)], kind._asdict()).all()) for kind in kinds]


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


_ANY_WITHOUT_CAUSE = sql.select(sql.exists().where(_is_of_kind(has_cause=False)))
_NEXT_VALUE = {
    at: sql.select(sql.func.min(_columns[name])).where(
        _starts_with(Kind._fields[:at]), _columns[name] > sql.bindparam("after")
    )
    for at, name in enumerate(Kind._fields)
    if at
}
