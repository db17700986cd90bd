"""Adds approvals, the cause of each decision, and long tasks that are stored once."""

import sqlalchemy as sql
from alembic import op

revision = "2"
down_revision = None


def upgrade() -> None:
    op.add_column("decisions", sql.Column("cause", sql.Text))
    op.add_column("decisions", sql.Column("long_task", sql.Text))
    op.create_table(
        "long_tasks", sql.Column("id", sql.Text, primary_key=True), sql.Column("text", sql.JSON, nullable=False)
    )
