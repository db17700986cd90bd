"""The log of decisions: writing rows, emitting events, and reading rows back as steps."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql
import structlog
from pydantic_core import to_jsonable_python
from sqlalchemy.dialects.sqlite import insert

from guardrail.database import Database, catalogues, decisions
from guardrail.hashing import fingerprint
from guardrail.redact import redact
from guardrail.steps import RouteStep, Step, Tool
from guardrail.verdict import Verdict

LOG_FILE = "log.sqlite"
_PAGE = 1000
_INSERT = sql.insert(decisions)
_UPDATE = sql.update(decisions).where(decisions.c.id == sql.bindparam("row"))

_logger = logging.getLogger("guardrail")
_logger.addHandler(logging.NullHandler())
_events = structlog.wrap_logger(
    _logger, [structlog.processors.KeyValueRenderer(key_order=["event"])], structlog.stdlib.BoundLogger
)


def emit(level: int, event: str, **fields: Any) -> None:
    """Goes to the host's structlog if it has configured one, else to the standard logger `guardrail`."""
    if structlog.is_configured():
        structlog.get_logger("guardrail").log(level, event, **fields)
    elif _logger.isEnabledFor(level):
        _events.log(level, event, **fields)


def emit_decision(step: Step, verdict: Verdict) -> None:
    fields = verdict.model_dump(exclude={"probabilities", "call"})
    emit(logging.INFO, "decision", agent=step.agent, conversation=step.conversation, call_id=step.call_id, **fields)


class DecisionLog:
    """Every method raises LogError if the database cannot be used. Callers hand it redacted values only."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._catalogue: tuple[list[Tool], str] = ([], "")

    def add(self, step: Step, verdict: Verdict, /, **columns: Any) -> None:
        row = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "agent": step.agent,
            "conversation": step.conversation,
            "call_id": step.call_id,
            "catalogue": self._store_catalogue(step.tools) if isinstance(step, RouteStep) else None,
            **verdict.model_dump(exclude={"call"}),
            **columns,
        }
        with self._database.transaction() as connection:
            connection.execute(_INSERT, row)

    def update(self, row_id: str | None, **columns: Any) -> None:
        with self._database.transaction() as connection:
            connection.execute(_UPDATE, {"row": row_id, **columns})

    def rows(self, *, since: datetime | None = None, last: int | None = None, **equal: Any) -> Iterator[dict[str, Any]]:
        """Rows as steps, oldest first, each with its `verdict`. Filters that are None are ignored."""
        number = decisions.c.number
        filters = [decisions.c[name] == value for name, value in equal.items() if value is not None]
        if since:
            filters.append(decisions.c.time >= since.astimezone(UTC).isoformat(timespec="milliseconds"))
        query = sql.select(decisions, catalogues.c.tools).outerjoin(
            catalogues, decisions.c.catalogue == catalogues.c.id
        )
        with self._database.transaction() as connection:
            newest_skipped = sql.select(number).where(*filters).order_by(number.desc()).offset(last).limit(1)
            position = 0 if last is None else connection.scalar(newest_skipped) or 0
        while True:
            with self._database.transaction() as connection:
                page = connection.execute(query.where(number > position, *filters).order_by(number).limit(_PAGE)).all()
            if not page:
                return
            position = page[-1].number
            yield from (_as_step(row._asdict()) for row in page)

    def _store_catalogue(self, tools: list[Tool]) -> str:
        known, key = self._catalogue
        if not key or [vars(tool) for tool in tools] != [vars(tool) for tool in known]:
            stored = redact(to_jsonable_python(tools, fallback=repr))
            key = fingerprint(stored)
            with self._database.transaction() as connection:
                connection.execute(insert(catalogues).on_conflict_do_nothing(), {"id": key, "tools": stored})
            self._catalogue = tools, key
        return key


def _as_step(row: dict[str, Any]) -> dict[str, Any]:
    step = row.pop("step")
    beside = {name: row.pop(name) for name in ("tools", "facts", "label", "labelled_by")}
    for name in ("number", "gate", "agent", "conversation", "call_id", "catalogue"):
        del row[name]
    return {**step, **{name: value for name, value in beside.items() if value is not None}, "verdict": row}
