"""Adds approvals, each decision's cause and project, long tasks that are stored once, and what rules remember."""

import re
from typing import Any

import sqlalchemy as sql
from alembic import op

revision = "2"
down_revision = None

_PAGE = 2000
_LONGEST = 200  # characters, so that an index takes the value


def upgrade() -> None:
    op.add_column("decisions", sql.Column("cause", sql.Text))
    op.add_column("decisions", sql.Column("long_task", sql.Text))
    op.drop_index("labelled", "decisions")
    op.drop_index("waiting", "decisions")
    _add_what_the_overview_counts_by()
    _index_the_review_queue()
    op.create_table(
        "long_tasks", sql.Column("id", sql.Text, primary_key=True), sql.Column("fields", sql.JSON, nullable=False)
    )
    op.create_table(
        "approvals",
        sql.Column("id", sql.Text, primary_key=True),
        sql.Column("step", sql.Text, nullable=False),
        sql.Column("key", sql.Text, index=True),
        sql.Column("conversation", sql.Text),
        sql.Column("request_key", sql.Text, nullable=False),
        sql.Column("verdict", sql.JSON, nullable=False),
        sql.Column("state", sql.Text, nullable=False, index=True),
        sql.Column("asked", sql.Double, nullable=False),
        sql.Column("expires", sql.Double, nullable=False),
        sql.Column("answered", sql.Double),
        sql.Column("answered_by", sql.Text),
        sql.Column("note", sql.Text),
        sql.Column("in_inbox", sql.Boolean, nullable=False),
        sql.Column("webhook", sql.Text),
    )
    op.create_table(
        "totals",
        sql.Column("budget", sql.Text, primary_key=True),
        sql.Column("slice", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("amount", sql.BigInteger, nullable=False),
        sql.Column("owners", sql.Text, nullable=False),
        sql.Column("expires", sql.Double, nullable=False, index=True),
    )
    op.create_table(
        "shares",
        sql.Column("id", sql.Text, primary_key=True),
        sql.Column("budget", sql.Text, primary_key=True),
        sql.Column("slice", sql.BigInteger, nullable=False),
        sql.Column("amount", sql.BigInteger, nullable=False),
        sql.Column("conversation", sql.Text, index=True),
        sql.Column("call", sql.Text, nullable=False, index=True),
        sql.Column("call_id", sql.Text),
        sql.Column("expires", sql.Double, nullable=False, index=True),
    )
    op.create_table(
        "sightings",
        sql.Column("conversation", sql.Text, primary_key=True),
        sql.Column("kind", sql.Text, primary_key=True),
        sql.Column("key", sql.Text, primary_key=True),
        sql.Column("hashes", sql.Text, nullable=False),
        sql.Column("expires", sql.Double, nullable=False, index=True),
    )


def _add_what_the_overview_counts_by() -> None:
    op.add_column("decisions", sql.Column("project", sql.Text))
    op.add_column("decisions", sql.Column("stopped", sql.Text))
    op.drop_index("traffic", "decisions")
    _fill_in_calls()
    traffic = ["enforced", "gate", "action", "decided_by", "cause", "time", "agent", "project"]
    op.create_index("traffic", "decisions", traffic)
    only_stops: dict[str, Any] = {f"{op.get_bind().dialect.name}_where": sql.text("stopped IS NOT NULL")}
    stops = ["stopped", "action", "decided_by", "time", "agent", "project"]
    op.create_index("stops", "decisions", stops, **only_stops)


def _index_the_review_queue() -> None:
    waiting = "queued IS NOT NULL AND reviewed IS NULL"
    section = (
        "(CASE WHEN random THEN 1 WHEN action IN ('ask', 'deny') OR decided_by = 'person' THEN 0"
        " WHEN decided_by = 'judge' OR action = 'escalate' OR queued = 'miss' THEN 2 ELSE 3 END)"
    )
    filtered_by = "gate, question, agent, action, time, queued, reviewed, random, decided_by"
    op.execute(f"CREATE INDEX waiting ON decisions ({section}, number, {filtered_by}) WHERE {waiting}")
    op.execute(
        "CREATE INDEX own_questions ON decisions (gate, question, queued, reviewed) "
        f"WHERE {waiting} AND question IS NOT NULL"
    )
    op.execute(
        "CREATE INDEX labelled ON decisions (number, gate, question, agent, action, time, reviewed) "
        "WHERE reviewed IS NOT NULL"
    )


def _fill_in_calls() -> None:
    """In Python, because PostgreSQL cannot look into JSON that holds a NUL. A reason quotes what was stopped."""
    reading = sql.text(
        "SELECT number, step, facts, action, decided_by, reason FROM decisions "
        f"WHERE gate = 'risk' AND number > :after ORDER BY number LIMIT {_PAGE}"
    ).columns(step=sql.JSON, facts=sql.JSON)
    writing = sql.text("UPDATE decisions SET project = :project, stopped = :stopped WHERE number = :number")
    connection, after = op.get_bind(), 0
    while rows := connection.execute(reading, {"after": after}).all():
        values = []
        for row in rows:
            facts, quoted = row.facts or {}, re.search("`([^`]+)`", row.reason)
            was_stopped = row.action != "allow" or row.decided_by == "person"
            stopped = _key(quoted[1] if quoted else row.step.get("tool")) if was_stopped else None
            project = _key(facts.get("project") or facts.get("cwd"))
            values.append({"number": row.number, "project": project, "stopped": stopped})
        connection.execute(writing, values)
        after = rows[-1].number


def _key(text: str | None) -> str | None:
    return text and text[:_LONGEST].replace("\0", "").encode(errors="replace").decode()
