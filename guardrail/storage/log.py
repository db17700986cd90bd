"""The log of decisions: writing rows, and reading them back as steps."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql
from pydantic_core import to_jsonable_python

from guardrail._util import threads
from guardrail._util.hashing import fingerprint
from guardrail.errors import LogError
from guardrail.redact import Redactor, redact
from guardrail.steps import RouteStep, Step, Tool
from guardrail.storage.database import Database
from guardrail.storage.tables import catalogues, decisions
from guardrail.verdict import Verdict

Row = dict[str, Any]

_PAGE = 1000
_MOST_WAITING = 10_000
_RETRY_SECONDS = 1
_UPDATE = sql.update(decisions).where(decisions.c.id == sql.bindparam("row"))
_STEPS = sql.select(decisions, catalogues.c.tools).outerjoin(catalogues, decisions.c.catalogue == catalogues.c.id)


def timestamp(moment: datetime | None = None) -> str:
    """As the log's columns hold it."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds")


class DecisionLog:
    """Every method raises LogError if the database cannot be used. Callers hand it redacted values only."""

    def __init__(self, database: Database, redactor: Redactor = redact) -> None:
        self.database, self._redact = database, redactor
        self._catalogue: tuple[list[Tool], Row] = ([], {})
        self._waiting: deque[Row] = deque(maxlen=_MOST_WAITING)
        self._retrying: dict[int, threading.Lock] = {}

    def row(self, step: Step, verdict: Verdict, /, **columns: Any) -> Row:
        catalogue = self._describe(step.tools) if isinstance(step, RouteStep) else None
        return {
            "time": timestamp(),
            "agent": step.agent,
            "conversation": step.conversation,
            "call_id": step.call_id,
            "catalogue": catalogue,
            "ran": False if verdict.stops else None,
            **verdict.model_dump(exclude={"call"}),
            **columns,
        }

    def add(self, row: Row) -> None:
        """Adding a row twice does no harm: a commit may have succeeded although its reply was lost."""
        catalogue = row["catalogue"]
        with self.database.transaction() as connection:
            if catalogue and not connection.scalar(sql.select(1).where(catalogues.c.id == catalogue["id"])):
                connection.execute(self.database.insert(_new_catalogue), catalogue)
            connection.execute(self.database.insert(_new_row), {**row, "catalogue": catalogue and catalogue["id"]})

    def add_later(self, row: Row) -> None:
        """Keeps a row that could not be written, and tries again until the database is back or the process ends."""
        self._waiting.append(row)
        if (retrying := self._retrying.setdefault(os.getpid(), threading.Lock())).acquire(blocking=False):
            atexit.register(self.flush)
            threads.start(lambda: self._retry(retrying))

    def flush(self) -> None:
        """Writes the rows that are waiting, if it can."""
        with suppress(ValueError):  # another thread has written the row
            for row in list(self._waiting):
                try:
                    self.add(row)
                except LogError:
                    self._waiting.rotate(-1)  # a row that the database will never take must not hold up the rest
                    return
                self._waiting.remove(row)

    def update(self, row_id: str | None, **columns: Any) -> None:
        for row in [row for row in list(self._waiting) if row["id"] == row_id]:
            row.update(columns)
        with self.database.transaction() as connection:
            connection.execute(_UPDATE, {"row": row_id, **columns})

    def rows(
        self, *conditions: sql.ColumnElement[bool], since: datetime | None = None, last: int | None = None, **equal: Any
    ) -> Iterator[Row]:
        """Rows as steps, oldest first, each with its `verdict`. Filters that are None are ignored."""
        number = decisions.c.number
        filters = [*conditions, *(decisions.c[name] == value for name, value in equal.items() if value is not None)]
        if since:
            filters.append(decisions.c.time >= timestamp(since))
        with self.database.transaction() as connection:
            newest_skipped = sql.select(number).where(*filters).order_by(number.desc()).offset(last).limit(1)
            position = 0 if last is None else connection.scalar(newest_skipped) or 0
        while True:
            with self.database.transaction() as connection:
                page = connection.execute(_STEPS.where(number > position, *filters).order_by(number).limit(_PAGE)).all()
            if not page:
                return
            position = page[-1].number
            yield from (as_step(row._asdict()) for row in page)

    def _retry(self, retrying: threading.Lock) -> None:
        while True:
            time.sleep(_RETRY_SECONDS)
            self.flush()
            if not self._waiting:
                atexit.unregister(self.flush)
                retrying.release()
                if not (self._waiting and retrying.acquire(blocking=False)):  # one may have come in between
                    return

    def _describe(self, tools: list[Tool]) -> Row:
        known, catalogue = self._catalogue
        if not catalogue or [vars(tool) for tool in tools] != [vars(tool) for tool in known]:
            stored = self._redact(to_jsonable_python(tools, fallback=repr, inf_nan_mode="strings"))
            catalogue = {"id": fingerprint(stored), "tools": stored}
            self._catalogue = tools, catalogue
        return catalogue


def as_step(row: Row) -> Row:
    """A row of `decisions`, in the form of an export."""
    step, review = row.pop("step"), row.pop("review")
    beside = {name: row.pop(name, None) for name in ("tools", "facts", "label", "labelled_by")}
    if review is not None:
        beside |= {"label": review, "labelled_by": "person"}
    for name in ("number", "gate", "agent", "conversation", "call_id", "catalogue"):
        del row[name]
    return {**step, **{name: value for name, value in beside.items() if value is not None}, "verdict": row}


def _new_row(insert: Any) -> Any:
    return insert(decisions).on_conflict_do_nothing(index_elements=["id"])


def _new_catalogue(insert: Any) -> Any:
    return insert(catalogues).on_conflict_do_nothing()
