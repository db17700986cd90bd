"""Narrowing the log to a project, an agent and a span of local time."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Self

import sqlalchemy as sql

from guardrail.calls.files import from_system
from guardrail.errors import StepError
from guardrail.redact import redact
from guardrail.storage.log import timestamp
from guardrail.storage.tables import decisions, is_named

_columns = decisions.c
_DAYS_AGO = {"today": 0, "yesterday": 1}
_YEARS = range(1971, 3000)
_EARLIEST, _LATEST = "0", "9"  # they sort before and after every timestamp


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
        times = [is_between(*self.bounds)] if self.since or self.until else []
        return [*self.at_any_time(), *times]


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


def is_between(start: str, end: str) -> sql.ColumnElement[bool]:
    return (_columns.time >= start) & (_columns.time < end)
