"""Adds approvals, the cause of each decision, and long tasks that are stored once."""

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
    )
