"""What the guard remembers about a conversation. It lives in the log's database, so restarts and workers agree."""

import time
from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import sqlalchemy as sql

from guardrail.errors import LogError
from guardrail.storage.database import Database
from guardrail.storage.tables import conversations


class Topic(StrEnum):
    START = "start"  # when it began, and in which folder
    LIMITS = "limits"  # calls allowed, by rule
    PUBLISHED = "published"  # publishing calls that a rule allowed
    STOPPED = "stopped"  # the paths that a stopped call would have deleted
    FILES = "files"  # which files the agent has made, read or changed
    ASKED = "asked"  # what a yes would cover, for each call that waits for one
    COVERED = "covered"  # doubts that a person has approved
    FORWARDED = "forwarded"  # local ports that lead to another machine
    SECRETS = "secrets"  # hashes of results that hold credentials
    TASK = "task"  # the user's latest message, for hosts that do not repeat it
    PAUSED = "paused"  # the verdicts on calls that wait for a person, for hosts that cannot keep them
    # The rest last until the user's next message.
    REFUSED = "turn/refused"  # calls that a person said no to
    COVERED_NOW = "turn/covered"  # publishing and system actions that a person has approved
    FAILURES = "turn/failures"
    OFFERED = "turn/offered"
    NUDGES = "turn/nudges"


_columns = conversations.c
_THIS = _columns.conversation == sql.bindparam("conversation")
_KEY = list(conversations.primary_key)
_SELECT = sql.select(_columns.topic, _columns.key, _columns.value).where(_THIS)


def _set(insert: Any) -> Any:
    statement = insert(conversations)
    return statement.on_conflict_do_update(index_elements=_KEY, set_={"value": statement.excluded.value})


def _set_once(insert: Any) -> Any:
    return insert(conversations).on_conflict_do_nothing()


def _add(insert: Any) -> Any:
    statement = insert(conversations)
    total = sql.cast(_columns.value, sql.Integer) + sql.cast(statement.excluded.value, sql.Integer)
    adding = statement.on_conflict_do_update(index_elements=_KEY, set_={"value": sql.cast(total, sql.Text)})
    return adding.returning(_columns.value)


class History:
    """One conversation's memory, read once per decision. Without a conversation or a database, it holds nothing.

    A read or write that fails is noted in `fault`, and the guard then treats the decision as one that it cannot log.
    """

    def __init__(self, database: Database, conversation: str | None, folder: str | None = None) -> None:
        self._database, self._conversation = database, None
        self._values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._reserved: list[tuple[Topic, str]] = []
        self.fault: LogError | None = None
        if conversation is not None:
            try:
                with database.transaction() as connection:
                    for topic, key, value in connection.execute(_SELECT, {"conversation": conversation}):
                        self._values[topic][key] = value
                self._conversation = conversation
            except LogError as error:
                self.fault = error
        self.started: float = self.keep_first(Topic.START, "time", time.time())
        self.folder: str | None = (
            self.keep_first(Topic.START, "folder", folder) if folder else self[Topic.START].get("folder")
        )

    def __getitem__(self, topic: Topic) -> dict[str, Any]:
        return self._values[topic]

    def get(self, topic: Topic, key: str) -> Any:
        """One value, or None."""
        return self[topic].get(key)

    def keep_first(self, topic: Topic, key: str, value: Any) -> Any:
        if key not in self[topic]:
            self._write(_set_once, topic, key, value)
        return self[topic].setdefault(key, value)

    def set(self, topic: Topic, key: str, value: Any) -> None:
        if self[topic].get(key) != value:
            self._write(_set, topic, key, value)
            self[topic][key] = value

    def count(self, topic: Topic, key: str, amount: int = 1) -> int | None:
        """Adds to a counter atomically. None where nothing can be counted."""
        return self._write(_add, topic, key, amount)

    def reserve(self, topic: Topic, key: str) -> int | None:
        """Counts a call before it is certain to run, so that parallel calls cannot share one allowance."""
        self._reserved.append((topic, key))
        return self.count(topic, key)

    def release(self) -> None:
        """Gives back what this decision reserved."""
        while self._reserved:
            self.count(*self._reserved.pop(), amount=-1)

    def forget(self, topic: Topic, key: str | None = None) -> None:
        if keys := [known for known in self[topic] if key in (None, known)]:
            self._delete(_columns.topic == topic, _columns.key.in_(keys))
            self._values[topic] = {known: value for known, value in self[topic].items() if known not in keys}

    def start_turn(self) -> None:
        self._delete(_columns.topic.startswith("turn/"))

    def _write(self, statement: Callable[[Any], Any], topic: Topic, key: str, value: Any) -> int | None:
        if self._conversation is not None:
            row = {"conversation": self._conversation, "topic": topic, "key": key, "value": value}
            try:
                with self._database.transaction() as connection:
                    result = connection.execute(self._database.insert(statement), row)
                    return result.scalar() if result.returns_rows else None
            except LogError as error:
                self.fault = error
        return None

    def _delete(self, *conditions: sql.ColumnElement[bool]) -> None:
        if self._conversation is not None:
            try:
                with self._database.transaction() as connection:
                    deletion = sql.delete(conversations).where(_THIS, *conditions)
                    connection.execute(deletion, {"conversation": self._conversation})
            except LogError as error:
                self.fault = error
