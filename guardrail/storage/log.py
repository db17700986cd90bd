"""Writes decisions to the log, and reads them back as steps."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sql
from pydantic_core import to_jsonable_python

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.redact import Redactor, redact
from guardrail.steps import Step, Tool
from guardrail.storage.backlog import Backlog
from guardrail.storage.database import Database
from guardrail.storage.tables import approvals, catalogues, decisions, is_named, long_tasks
from guardrail.verdict import Cause, Verdict

Row = dict[str, Any]

_PAGE = 1000
_LONGEST_TASK = 1000  # characters that each row holds itself
_MESSAGES = ("task", "earlier_task", "request", "history")  # fields that step after step repeats
_IDENTIFIERS = ("agent", "conversation", "call_id")
_UPDATE = sql.update(decisions).where(decisions.c.id == sql.bindparam("row"))
_WITH_TASKS = sql.select(decisions, long_tasks.c.fields.label("long_fields")).outerjoin(
    long_tasks, decisions.c.long_task == long_tasks.c.id
)
_STEPS = (
    _WITH_TASKS.add_columns(catalogues.c.tools, approvals.c.answered_by, approvals.c.note)
    .outerjoin(catalogues, decisions.c.catalogue == catalogues.c.id)
    .outerjoin(approvals, decisions.c.id == approvals.c.id)
)


def timestamp(moment: datetime | None = None) -> str:
    """Returns the moment, or now, in the form that the log's columns hold."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds")


class DecisionLog:
    """Every method raises LogError if the database cannot be used. Callers hand it redacted values only."""

    def __init__(self, database: Database, redactor: Redactor = redact) -> None:
        self.database, self.redact = database, redactor
        self._catalogue: tuple[list[Tool], Row] = ([], {})
        self._backlog = Backlog(database, self._add_late)
        self._has_written = False

    def row(self, step: Step, verdict: Verdict, /, **columns: Any) -> Row:
        """Builds the row for `add`. `columns` must hold the redacted `step`."""
        row = {
            "time": timestamp(),
            **{name: self.redact.identifier(getattr(step, name)) for name in _IDENTIFIERS},
            "catalogue": None if step.catalogue is None else self._describe(step.catalogue),
            "ran": False if verdict.stops else None,
            "held_back": verdict.cause is Cause.TIGHTENED,
            **verdict.model_dump(exclude={"call", "message"}),
            **columns,
        }
        row["step"] = row["step"] | {name: row[name] for name in _IDENTIFIERS if row[name] != getattr(step, name)}
        row["long_task"] = _take_long_fields(row["step"])
        return row

    def add(self, row: Row) -> None:
        """Adding a row twice does no harm: a commit may have succeeded although its reply was lost."""
        row = dict(row)
        with self.database.direct_transaction() as connection:
            for column, (exists, insert) in _SHARED.items():
                if shared := row[column]:
                    row[column] = shared["id"]
                    if not connection.execute(exists, {"id": shared["id"]}):
                        connection.execute(self.database.insert(insert), shared)
            connection.execute(self.database.insert(_new_row), row)
        if not self._has_written:
            self._has_written = True
            self._backlog.resume()

    def add_later(self, row: Row) -> None:
        """Keeps a row that could not be written, until this process or a later one can write it."""
        self._backlog.add(row)

    def flush(self) -> None:
        """Writes the rows that are waiting, if it can."""
        self._backlog.flush()

    def update(self, row_id: str | None, **columns: Any) -> None:
        self._backlog.update(row_id, columns)
        self._update(row_id, columns)

    def stored(self, *conditions: sql.ColumnElement[bool]) -> list[Row]:
        """Returns matching rows as they are stored, with long tasks filled back in, newest first."""
        with self.database.transaction() as connection:
            found = connection.execute(_WITH_TASKS.where(*conditions).order_by(decisions.c.number.desc()))
            return [_with_whole_task(row._asdict()) for row in found]

    def rows(
        self, *conditions: sql.ColumnElement[bool], since: datetime | None = None, last: int | None = None, **equal: Any
    ) -> Iterator[Row]:
        """Yields rows as steps, oldest first, each with its `verdict`. Filters that are None are ignored."""
        self.flush()
        number = decisions.c.number
        filters = [*conditions, *(_equals(name, value) for name, value in equal.items() if value is not None)]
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
            yield from (as_step(_with_whole_task(row._asdict())) for row in page)

    def _update(self, row_id: str | None, columns: Row) -> None:
        with self.database.direct_transaction() as connection:
            connection.execute(_UPDATE, {"row": row_id, **columns})

    def _add_late(self, row: Row) -> None:
        self.add({name: value for name, value in row.items() if name != "updates"})
        if "updates" in row:
            self._update(row["id"], row["updates"])

    def _describe(self, tools: list[Tool]) -> Row:
        """Returns the row of `catalogues` for these tools. The last one is kept, since steps repeat their tools."""
        known, catalogue = self._catalogue
        if not catalogue or [vars(tool) for tool in tools] != [vars(tool) for tool in known]:
            stored = self.redact(to_jsonable_python(tools, fallback=repr, inf_nan_mode="strings"))
            catalogue = {"id": fingerprint(stored), "tools": stored}
            self._catalogue = tools, catalogue
        return catalogue


def as_step(row: Row) -> Row:
    """Turns a row of `decisions` into the form in which it is exported."""
    step, review = row.pop("step"), row.pop("review")
    beside = {name: row.pop(name, None) for name in ("tools", "facts", "label", "labelled_by")}
    if review is not None:
        beside |= {"label": review, "labelled_by": "person"}
    for name in ("number", "gate", "agent", "conversation", "call_id", "catalogue", "long_task"):
        del row[name]
    return {**step, **{name: value for name, value in beside.items() if value is not None}, "verdict": row}


def _equals(name: str, value: Any) -> sql.ColumnElement[bool]:
    return is_named(decisions.c[name], value) if name in _IDENTIFIERS else decisions.c[name] == value


def _take_long_fields(step: Row) -> Row | None:
    """Shortens the user's messages in a step, and returns them as a row of `long_tasks`."""
    texts = {name: as_text(step[name]) for name in _MESSAGES if step.get(name)}
    if not (fields := {name: step[name] for name, text in texts.items() if len(text) > _LONGEST_TASK}):
        return None
    step |= {name: value[:_LONGEST_TASK] + "…" if isinstance(value, str) else [] for name, value in fields.items()}
    return {"id": fingerprint({name: _id_of(texts[name]) for name in fields}), "fields": fields}


def _with_whole_task(row: Row) -> Row:
    row["step"] |= row.pop("long_fields") or {}
    return row


_id_of = lru_cache(8)(fingerprint)


def _new_row(insert: Any) -> Any:
    return insert(decisions).on_conflict_do_nothing(index_elements=["id"])


def _new_catalogue(insert: Any) -> Any:
    return insert(catalogues).on_conflict_do_nothing()


def _new_long_task(insert: Any) -> Any:
    return insert(long_tasks).on_conflict_do_nothing()


_SHARED = {  # the columns that point to a row of another table: how to find that row, and how to add it
    column: (sql.select(1).where(table.c.id == sql.bindparam("id")), insert)
    for column, table, insert in [("catalogue", catalogues, _new_catalogue), ("long_task", long_tasks, _new_long_task)]
}
