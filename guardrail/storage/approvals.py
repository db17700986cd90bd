"""Stores an approval record for each step that waits while its host asks a person."""

import time
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any

import sqlalchemy as sql
from pydantic import BaseModel, ConfigDict

from guardrail.storage.database import Database
from guardrail.storage.tables import approvals, is_named
from guardrail.verdict import Verdict

_columns = approvals.c


class State(StrEnum):
    WAITING = "waiting"  # nobody has answered yet
    APPROVED = "approved"  # a person has said yes, and the step has not run yet
    HELD = "held"  # the guard has allowed it, but its host has paused for another reason
    USED = "used"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"  # nobody waits for the answer any more


OPEN = (State.WAITING, State.APPROVED, State.HELD)


class Approval(BaseModel):
    """A record holds only hashes and redacted text. The redacted step is in the log's row with the same id."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    step: str
    key: str | None
    conversation: str | None
    request_key: str
    verdict: Verdict
    state: State
    asked: float
    expires: float
    answered: float | None = None
    answered_by: str | None = None
    note: str | None = None
    in_inbox: bool = False
    webhook: str | None = None

    @property
    def is_waiting(self) -> bool:
        return self.state is State.WAITING and self.expires > time.time()


class Approvals:
    """Every method raises LogError if the database cannot be used."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, approval: Approval) -> None:
        """Does nothing if the record is there already."""
        self._write(_add, approval)

    def put(self, approval: Approval) -> None:
        """Adds the record, or opens it again with a new verdict."""
        self._write(_put, approval)

    def get(self, *ids: str | None) -> list[Approval]:
        return self._select(_columns.id.in_(ids))

    def with_key(self, key: str) -> list[Approval]:
        """Returns each gate's latest record with this key, oldest first."""
        return list({record.verdict.gate: record for record in self._select(_columns.key == key)}.values())

    def waiting(self, *, in_inbox: bool = False, conversation: str | None = None) -> list[Approval]:
        """Returns the asks that can still be answered, oldest first."""
        its_own = [] if conversation is None else [is_named(_columns.conversation, conversation)]
        is_open = _columns.state == State.WAITING, _columns.expires > time.time()
        return self._select(*is_open, _columns.in_inbox == in_inbox, *its_own)

    def in_inbox(self, id_start: str) -> list[Approval]:
        """Returns the inbox's asks, in any state, whose ids start with this text."""
        return self._select(_columns.in_inbox, _columns.id.startswith(id_start, autoescape=True))

    def move(self, ids: Sequence[str | None], old: Collection[State], new: State, **columns: Any) -> bool:
        """Changes the state of records that have not expired, in one statement: of two callers, only one gets True."""
        matches = _columns.id.in_(ids), _columns.state.in_(old), _columns.expires > time.time()
        if new is State.USED:
            columns["expires"] = time.time()  # of a used record, this is when its step ran
        with self._database.transaction() as connection:
            return bool(connection.execute(sql.update(approvals).where(*matches).values(state=new, **columns)).rowcount)

    def _write(self, statement: Any, approval: Approval) -> None:
        with self._database.direct_transaction() as connection:
            connection.execute(self._database.insert(statement), approval.model_dump(mode="json"))

    def _select(self, *conditions: sql.ColumnElement[bool]) -> list[Approval]:
        with self._database.transaction() as connection:
            rows = connection.execute(sql.select(approvals).where(*conditions).order_by(_columns.asked)).all()
        return [Approval.model_validate(row._asdict()) for row in rows]


def _add(insert: Any) -> Any:
    return insert(approvals).on_conflict_do_nothing()


def _put(insert: Any) -> Any:
    statement = insert(approvals)
    renewed = {name: statement.excluded[name] for name in ("key", "verdict", "state", "asked", "expires")}
    return statement.on_conflict_do_update(index_elements=["id"], set_=renewed)
