"""Deletes from the log by age, by conversation or by a value in the context."""

import atexit
import time
from concurrent.futures import wait
from datetime import UTC, datetime, timedelta

import sqlalchemy as sql

from guardrail._util import threads
from guardrail._util.text import as_text
from guardrail.policy.conditions import lookup
from guardrail.storage.budgets import Budgets
from guardrail.storage.conversations import Topic
from guardrail.storage.database import Database
from guardrail.storage.ledger import delete_expired
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.tables import (
    approvals,
    catalogues,
    conversations,
    decisions,
    is_named,
    long_tasks,
    shares,
    sightings,
)

_INTERVAL_SECONDS, _EXIT_SECONDS = 3600, 5
_AT_ONCE = 2000  # rows per transaction, so that running guards never wait long


class Retention:
    """Applies `log.keep_days` while a guard is in use, off the caller's thread."""

    def __init__(self, database: Database, days: float | None) -> None:
        self._database, self._days, self._due = database, days, 0.0

    def run_if_due(self) -> None:
        if (days := self._days) and time.monotonic() >= self._due:
            self._due = time.monotonic() + _INTERVAL_SECONDS
            deleting = threads.start(lambda: delete_before(self._database, datetime.now(UTC) - timedelta(days)))
            finish = atexit.register(lambda: wait([deleting], _EXIT_SECONDS))  # a short program waits
            deleting.add_done_callback(lambda _: atexit.unregister(finish))


def delete_conversation(database: Database, conversation: str) -> int:
    """Deletes a conversation's decisions and all that the guard remembers of it. Returns the number of decisions."""
    with database.transaction() as connection:
        for table in (conversations, approvals, shares, sightings):
            connection.execute(sql.delete(table).where(is_named(table.c.conversation, conversation)))
    return _delete_decisions(database, is_named(decisions.c.conversation, conversation))


def delete_by_context(database: Database, name: str, value: str) -> int:
    """Deletes every conversation in which a step's `context` had the value, and such steps outside a conversation."""
    row, found, lone = decisions.c, set[str](), list[str]()
    for step in DecisionLog(database).rows(sql.cast(row.step, sql.Text).contains('"context"')):
        held = lookup(step.get("context"), name)
        if value in [as_text(each) for each in (held if isinstance(held, list) else [held]) if each is not None]:
            if step.get("conversation") is None:
                lone.append(step["verdict"]["id"])
            else:
                found.add(step["conversation"])
    Budgets(database).forget(name, value)
    count = sum(delete_conversation(database, conversation) for conversation in found)
    for ids in (lone[at : at + _AT_ONCE] for at in range(0, len(lone), _AT_ONCE)):
        with database.transaction() as connection:
            connection.execute(sql.delete(approvals).where(approvals.c.id.in_(ids)))
        count += _delete_decisions(database, row.id.in_(ids))
    return count


def delete_before(database: Database, moment: datetime) -> int:
    """Deletes older decisions, and the memory of conversations that began earlier and have no decision left."""
    count = _delete_decisions(database, decisions.c.time < timestamp(moment))
    memory = conversations.c
    idle = sql.select(memory.conversation, memory.value).where(
        memory.topic == Topic.START,
        memory.key == "time",
        ~sql.exists().where(decisions.c.conversation == memory.conversation),
    )
    with database.transaction() as connection:
        connection.execute(sql.delete(approvals).where(approvals.c.expires < moment.timestamp()))
        ended = [{"ended": name} for name, started in connection.execute(idle) if started < moment.timestamp()]
        if ended:
            for table in (conversations, shares, sightings):
                connection.execute(sql.delete(table).where(table.c.conversation == sql.bindparam("ended")), ended)
    while delete_expired(database, time.time()):
        pass
    return count


def _delete_decisions(database: Database, condition: sql.ColumnElement[bool]) -> int:
    DecisionLog(database).flush()  # or a waiting row would come back
    number, count, position = decisions.c.number, 0, 0
    while True:
        with database.transaction() as connection:
            page = sql.select(number).where(condition, number > position).order_by(number).limit(_AT_ONCE)
            if not (numbers := connection.scalars(page).all()):
                break
            count += connection.execute(sql.delete(decisions).where(number.in_(numbers))).rowcount
            position = numbers[-1]
    if count:
        with database.transaction() as connection:
            for table, column in ((catalogues, decisions.c.catalogue), (long_tasks, decisions.c.long_task)):
                in_use = sql.select(column).where(column.is_not(None))
                connection.execute(sql.delete(table).where(table.c.id.not_in(in_use)))
    if database.file:
        with database.transaction() as connection:  # the write-ahead file still holds the old pages
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return count
