"""Adds approvals, the cause of each decision, long tasks that are stored once, and what rules remember."""

import sqlalchemy as sql
from alembic import op

revision = "2"
down_revision = None


def upgrade() -> None:
    op.add_column("decisions", sql.Column("cause", sql.Text))
    op.add_column("decisions", sql.Column("long_task", sql.Text))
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
