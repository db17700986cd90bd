"""What the guard remembers about a conversation. It lives in the log's database, so restarts and workers agree."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

import sqlalchemy as sql

from guardrail.errors import LogError
from guardrail.redact import Redactor, redact
from guardrail.storage.database import Database
from guardrail.storage.tables import Key, conversations


class Topic(StrEnum):
    START = "start"  # when it began, and in which folder
    LIMITS = "limits"  # calls allowed, by rule
    PUBLISHED = "published"  # publishing tool calls that were allowed
    STOPPED = "stopped"  # the paths that a stopped call would have deleted
    STOPPED_AT = "stopped at"  # an index of those calls, by folder
    FILES = "files"  # which files the agent has made, read or changed
    ASKED = "asked"  # what a yes would cover, for each call that waits for one
    COVERED = "covered"  # doubts that a person has approved
    PLACES = "places"  # its worktrees and forwarded ports, and the temp paths to which it has moved the user's files
    PUSHED = "pushed"  # publishing commands that were allowed since the last local work
    SECRETS = "secrets"  # hashes of results that hold credentials
    TASK = "task"  # the user's latest message, for hosts that do not repeat it
    SAID = "said"  # the end of the agent's last reply, and the user's message before it
    # The rest last until the user's next message.
    USED = "turn/used"  # requests of the user's that have cleared a call
    REFUSED = "turn/refused"  # calls that a person said no to
    COVERED_NOW = "turn/covered"  # publishing and system actions that a person has approved
    FAILURES = "turn/failures"
    OFFERED = "turn/offered"
    NUDGES = "turn/nudges"


_FEW = 8  # a topic with fewer keys is read whole at the start
_columns = conversations.c
_THIS = _columns.conversation == sql.bindparam("conversation")
_KEY = list(conversations.primary_key)
_IN_TOPIC, _AT_KEY = _columns.topic == sql.bindparam("topic"), _columns.key == sql.bindparam("key")
_TOPIC = sql.select(_columns.key, _columns.value).where(_THIS, _IN_TOPIC)
_VALUE = _TOPIC.where(_AT_KEY)
_IN_RANGE = _TOPIC.where(_columns.key.between(sql.bindparam("first"), sql.bindparam("last")))
_DELETE_TOPIC = sql.delete(conversations).where(_THIS, _IN_TOPIC)
_DELETE_VALUE = _DELETE_TOPIC.where(_AT_KEY)
_DELETE_TURN = sql.delete(conversations).where(_THIS, _columns.topic.startswith("turn/"))
_RENAME = sql.update(conversations).where(_columns.conversation == sql.bindparam("old_name"))
_FEW_OF_EACH = sql.text(  # as text, because SQLAlchemy is slow to compile so many subqueries
    " UNION ALL ".join(
        f"SELECT * FROM (SELECT topic, key, value FROM conversations "
        f"WHERE conversation = :conversation AND topic = '{topic}' LIMIT {_FEW}) AS few"
        for topic in Topic
    )
).bindparams(sql.bindparam("conversation", type_=Key))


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
    """One conversation's memory. Without a conversation or a database, it holds nothing.

    One query reads all its small topics. Of a large topic, only what is asked for is read: prefer `get` to indexing.
    A read or write that fails is noted in `fault`, and the guard then treats the decision as one that it cannot log.
    """

    def __init__(
        self, database: Database, conversation: str | None, folder: str | None = None, redactor: Redactor = redact
    ) -> None:
        self._database, self._conversation = database, redactor.identifier(conversation)
        self._values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._absent: set[tuple[str, str]] = set()
        self._undoing: list[Callable[[], object]] = []
        self.fault: LogError | None = None
        found = self._execute(_FEW_OF_EACH)
        if not found and self._conversation != conversation:  # it may have been stored before it counted as secret
            self._execute(_RENAME, old_name=conversation)
            found = self._execute(_FEW_OF_EACH)
        if self.fault:
            self._conversation = None
        for topic, key, value in found:
            self._values[topic][key] = _parsed(value)
        self._partly_read = {topic for topic, values in self._values.items() if len(values) == _FEW}
        self.started: float = self.keep_first(Topic.START, "time", time.time())
        self.folder: str | None = (
            self.keep_first(Topic.START, "folder", folder) if folder else self.get(Topic.START, "folder")
        )

    @property
    def conversation(self) -> str | None:
        """The conversation's name as it is stored, or None if nothing can be remembered."""
        return self._conversation

    def __getitem__(self, topic: Topic) -> dict[str, Any]:
        """Returns all the keys and values of a topic."""
        if topic in self._partly_read:
            self._partly_read.remove(topic)
            self._values[topic].update((key, _parsed(value)) for key, value in self._execute(_TOPIC, topic=topic))
        return self._values[topic]

    def has_any(self, topic: Topic) -> bool:
        return bool(self._values[topic] or self[topic])

    def is_small(self, topic: Topic) -> bool:
        """Whether all of the topic has been read already."""
        return topic not in self._partly_read

    def keys_starting(self, topic: Topic, start: str) -> list[str]:
        """Lists the keys with this start. The topic's keys must be hexadecimal, which every database sorts alike."""
        return [key for key, _ in self._execute(_IN_RANGE, topic=topic, first=start, last=start + "g")]

    def get(self, topic: Topic, key: str) -> Any:
        """Returns one value, or None if the key is absent."""
        values = self._values[topic]
        if topic in self._partly_read and key not in values and (topic, key) not in self._absent:
            if found := self._execute(_VALUE, topic=topic, key=key):
                values[key] = _parsed(found[0][1])
            else:
                self._absent.add((topic, key))
        return values.get(key)

    def keep_first(self, topic: Topic, key: str, value: Any) -> Any:
        """Stores the value unless the key already has one. Returns the value that the key now has."""
        if self.get(topic, key) is None and key not in self._values[topic]:
            self._write(_set_once, topic, key, value)
        return self._values[topic].setdefault(key, value)

    def set(self, topic: Topic, key: str, value: Any) -> None:
        if self._values[topic].get(key) != value or (value is None and topic in self._partly_read):
            self._write(_set, topic, key, value)
            self._values[topic][key] = value

    def set_all(self, topic: Topic, values: Mapping[str, Any]) -> None:
        """Sets several values in one transaction."""
        rows = [{"topic": topic, "key": key, "value": values[key]} for key in sorted(values)]  # or two deadlock
        self._execute_for_each(self._database.insert(_set), rows)
        self._values[topic] |= values

    def count(self, topic: Topic, key: str, amount: int = 1) -> int | None:
        """Adds to a counter atomically, and returns its new value. Returns None if nothing can be remembered."""
        return self._write(_add, topic, key, amount)

    def reserve(self, topic: Topic, key: str) -> int | None:
        """Counts a call before it is certain to run, so that parallel calls cannot share one allowance."""
        if (count := self.count(topic, key)) is not None:  # what was not counted must not be given back
            self.on_release(lambda: self.count(topic, key, -1))
        return count

    def on_release(self, undo: Callable[[], object]) -> None:
        self._undoing.append(undo)

    def release(self) -> None:
        """Gives back what this decision reserved."""
        while self._undoing:
            with self.noting_faults():
                self._undoing.pop()()

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Notes a LogError in `fault` in place of raising it. It serves a decision's other uses of the database."""
        try:
            yield
        except LogError as error:
            self.fault = error

    def forget(self, topic: Topic, key: str | None = None) -> None:
        """Deletes one key, or the whole topic."""
        values = self._values[topic]
        if key is None and self.has_any(topic):
            self._execute(_DELETE_TOPIC, topic=topic)
            self._partly_read.discard(topic)
            self._values[topic] = {}
        elif key is not None and (key in values or topic in self._partly_read):
            self._execute(_DELETE_VALUE, topic=topic, key=key)
            self._values[topic] = {known: value for known, value in values.items() if known != key}

    def start_turn(self) -> None:
        self._execute(_DELETE_TURN)

    def _write(self, statement: Callable[[Any], Any], topic: Topic, key: str, value: Any) -> int | None:
        returned = self._execute(self._database.insert(statement), topic=topic, key=key, value=value)
        return int(returned[0][0]) if returned else None

    def _execute(self, statement: sql.Executable, **parameters: Any) -> Sequence[Any]:
        return self._execute_for_each(statement, [parameters])

    def _execute_for_each(self, statement: sql.Executable, rows: list[dict[str, Any]]) -> Sequence[Any]:
        if rows and self._conversation is not None:
            try:
                with self._database.direct_transaction() as connection:
                    own = {"conversation": self._conversation}
                    return [found for row in rows for found in connection.execute(statement, own | row)]
            except LogError as error:
                self.fault = error
        return []


def _parsed(stored: str | None) -> Any:
    return stored and json.loads(stored)
