"""The schema. A change to it needs a revision in `migrations/`, and a new SCHEMA_VERSION."""

import json
from enum import IntEnum
from typing import Any

import sqlalchemy as sql

from guardrail._util.hashing import fingerprint
from guardrail._util.text import encodable
from guardrail.redact import pseudonym

SCHEMA_VERSION = 2
_LONGEST_KEY = 1000  # bytes; PostgreSQL refuses an index entry of over 2,700


class Text(sql.TypeDecorator[str]):
    """PostgreSQL cannot store a NUL character, and neither database half of a surrogate pair."""

    impl, cache_ok = sql.Text, True

    def process_bind_param(self, value: str | None, dialect: sql.Dialect) -> str | None:
        return value and encodable(value.replace("\0", "\N{SYMBOL FOR NULL}"))


class Key(Text):
    """Text that is indexed, and so must be short."""

    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sql.Dialect) -> str | None:
        text = super().process_bind_param(value, dialect)
        return f"{text[:200]}…{fingerprint(value)}" if text and len(text.encode()) > _LONGEST_KEY else text


class JsonText(sql.TypeDecorator[Any]):
    """JSON in a text column, which both databases can cast to a number and back."""

    impl, cache_ok = sql.Text, True

    def process_bind_param(self, value: Any, dialect: sql.Dialect) -> str:
        return json.dumps(value)

    def process_result_value(self, value: str | None, dialect: sql.Dialect) -> Any:
        return value and json.loads(value)


TABLES = sql.MetaData()
_Json = sql.JSON(none_as_null=True)

schema = sql.Table(  # every version that the database has had
    "schema_version", TABLES, sql.Column("version", sql.Integer, primary_key=True, autoincrement=False)
)

decisions = sql.Table(
    "decisions",
    TABLES,
    sql.Column("number", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("id", Text, nullable=False, unique=True),
    sql.Column("time", Text, nullable=False),  # ISO 8601 in UTC, which sorts as text
    sql.Column("gate", Text, nullable=False),
    sql.Column("agent", Key),
    sql.Column("conversation", Key, index=True),
    sql.Column("call_id", Text),
    sql.Column("step", _Json, nullable=False),
    sql.Column("catalogue", Text),
    sql.Column("facts", _Json),
    sql.Column("answer", Text),
    sql.Column("probabilities", _Json),
    sql.Column("confident", sql.Boolean, nullable=False),
    sql.Column("action", Text, nullable=False),
    sql.Column("local_action", Text),  # before the judge or a person had their say
    sql.Column("held_back", sql.Boolean),  # whether it escalated only because audits have tightened its gate
    sql.Column("offered", _Json),
    sql.Column("decided_by", Text, nullable=False),
    sql.Column("reason", Text, nullable=False),
    sql.Column("enforced", sql.Boolean, nullable=False),
    sql.Column("ran", sql.Boolean),  # unknown until the host reports it
    sql.Column("label", _Json),  # the judge's answer, or the tools that the agent turned out to need
    sql.Column("labelled_by", Text),  # judge, jev or agent
    sql.Column("review", _Json),  # a person's label, which outranks the other
    sql.Column("reviewed", Text),  # when it was given
    sql.Column("queued", Text),  # why it awaits review: unsure, audit or miss
    sql.Column("random", sql.Boolean),  # whether it was picked for review whatever the model thought
    sql.Column("ms", sql.Float, nullable=False),
    sql.Column("policy", Text, nullable=False),
    sql.Column("question", Text),  # a hash of the wording of one of the policy's own questions
    sql.Column("model", Text),
    sql.Column("cause", Text),  # unknown in rows of schema 1
    sql.Column("long_task", Text),  # the user's long messages, of which `step` holds only the start
    sql.Column("project", Key),  # the folder of a call's project
    sql.Column("stopped", Key),  # the command or tool for which a call was stopped, or would have been
)
is_reviewed = decisions.c.reviewed.is_not(None)
is_waiting = decisions.c.queued.is_not(None) & decisions.c.reviewed.is_(None)


class Section(IntEnum):
    """The sections of the review queue, in order. `section` computes them."""

    INTERRUPTIONS = 0
    SAMPLES = 1
    ESCALATIONS = 2
    DOUBTS = 3


_SECTION = (  # plain text, because a database uses an index on it only for the very same expression
    "(CASE WHEN random THEN 1 WHEN action IN ('ask', 'deny') OR decided_by = 'person' THEN 0"
    " WHEN decided_by = 'judge' OR action = 'escalate' OR queued = 'miss' THEN 2 ELSE 3 END)"
)
section = sql.literal_column(_SECTION, sql.Integer)

catalogues = sql.Table(  # a route step's tools, stored once for all the steps that share them
    "catalogues", TABLES, sql.Column("id", Text, primary_key=True), sql.Column("tools", _Json, nullable=False)
)

long_tasks = sql.Table(  # stored once for all the steps that repeat them
    "long_tasks", TABLES, sql.Column("id", Text, primary_key=True), sql.Column("fields", _Json, nullable=False)
)

conversations = sql.Table(
    "conversations",
    TABLES,
    sql.Column("conversation", Key, primary_key=True),
    sql.Column("topic", Text, primary_key=True),
    sql.Column("key", Key, primary_key=True),
    sql.Column("value", JsonText),
)

approvals = sql.Table(  # steps that wait while their host asks a person
    "approvals",
    TABLES,
    sql.Column("id", Text, primary_key=True),  # of the verdict, and so of its row in `decisions`
    sql.Column("step", Text, nullable=False),  # a hash of the step that it is bound to
    sql.Column("key", Text, index=True),  # a hash by which a resumed host finds it
    sql.Column("conversation", Key),
    sql.Column("request_key", Text, nullable=False),  # a hash by which a no is remembered
    sql.Column("verdict", _Json, nullable=False),  # redacted
    sql.Column("state", Text, nullable=False, index=True),
    sql.Column("asked", sql.Double, nullable=False),  # seconds since 1970, as are `expires` and `answered`
    sql.Column("expires", sql.Double, nullable=False),
    sql.Column("answered", sql.Double),
    sql.Column("answered_by", Text),
    sql.Column("note", Text),
    sql.Column("in_inbox", sql.Boolean, nullable=False),  # if not, its host asks a person itself
    sql.Column("webhook", Text),  # a hash of the address at which it was announced
)

totals = sql.Table(  # what each budget has let through, in slices of its window
    "totals",
    TABLES,
    sql.Column("budget", Text, primary_key=True),  # a hash of the budget and its `per` values
    sql.Column("slice", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("amount", sql.BigInteger, nullable=False),  # in millionths
    sql.Column("owners", Text, nullable=False),  # a hash of each `per` value, by which it can be erased
    sql.Column("expires", sql.Double, nullable=False, index=True),
)

shares = sql.Table(  # the parts of those totals that go back if their call fails or does not run
    "shares",
    TABLES,
    sql.Column("id", Text, primary_key=True),  # of the verdict
    sql.Column("budget", Text, primary_key=True),
    sql.Column("slice", sql.BigInteger, nullable=False),
    sql.Column("amount", sql.BigInteger, nullable=False),
    sql.Column("conversation", Key, index=True),
    sql.Column("call", Text, nullable=False, index=True),  # a hash of the conversation, the tool and its arguments
    sql.Column("call_id", Text),  # a hash
    sql.Column("expires", sql.Double, nullable=False, index=True),
)

sightings = sql.Table(  # hashes of what a conversation's results and messages held, for `after` and `from`
    "sightings",
    TABLES,
    sql.Column("conversation", Key, primary_key=True),
    sql.Column("kind", Text, primary_key=True),
    sql.Column("key", Text, primary_key=True),
    sql.Column("hashes", Text, nullable=False),
    sql.Column("expires", sql.Double, nullable=False, index=True),
)


def is_named(column: sql.ColumnElement[Any], name: str) -> sql.ColumnElement[bool]:
    """Finds an agent or a conversation, also if its name was stored as a pseudonym."""
    return column.in_([name, pseudonym(name)])


def review_indexes(dialect: str) -> list[sql.Index]:
    """Built for one dialect, and only for a new log: naming PostgreSQL's options would import it into every process."""
    columns = decisions.to_metadata(sql.MetaData()).c

    def index(name: str, names: str, rows: str | None = None) -> sql.Index:
        where: dict[str, Any] = {f"{dialect}_where": sql.text(rows)} if rows else {}
        keys = (sql.text(_SECTION) if each == "section" else columns[each] for each in names.split())
        return sql.Index(name, *keys, **where)

    return [
        index("reviews", "gate reviewed", "reviewed IS NOT NULL"),
        index("labelled", "number gate question agent action time reviewed", "reviewed IS NOT NULL"),
        index(  # holds all that the review queue filters by, and only queued rows pay for it
            "waiting",
            "section number gate question agent action time queued reviewed random decided_by",
            "queued IS NOT NULL AND reviewed IS NULL",
        ),
        index(  # finds the waiting rows of questions that the policy no longer asks
            "own_questions",
            "gate question queued reviewed",
            "queued IS NOT NULL AND reviewed IS NULL AND question IS NOT NULL",
        ),
        # With `gate` first, SQLite would page through one gate's rows by this index, and sort them all for every page.
        index("traffic", "enforced gate action decided_by cause time agent project"),
        index("stops", "stopped action decided_by time agent project", "stopped IS NOT NULL"),
    ]
