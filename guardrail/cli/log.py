"""`guardrail log`: lists, filters and exports decisions."""

from datetime import datetime
from typing import Annotated

import typer

from guardrail.cli.common import print_json, print_table
from guardrail.database import Database, guardrail_home
from guardrail.log import LOG_FILE, DecisionLog
from guardrail.text import brief
from guardrail.verdict import Action, DecidedBy

_LISTED = 20


def log(
    gate: str | None = None,
    action: Action | None = None,
    decided_by: DecidedBy | None = None,
    agent: str | None = None,
    conversation: str | None = None,
    since: Annotated[datetime | None, typer.Option(help="In local time.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**12, help=f"The newest rows only. A list shows {_LISTED}.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", "--export", help="Print every row, as JSON Lines steps.")] = False,
) -> None:
    """List decisions, oldest first, or export them as steps."""
    file = guardrail_home() / LOG_FILE
    if not file.exists():
        typer.echo(f"Nothing has been logged in {file}.", err=True)
        return
    filters = {"gate": gate, "action": action, "decided_by": decided_by, "agent": agent, "conversation": conversation}
    rows = DecisionLog(Database(file)).rows(since=since, last=limit if as_json else limit or _LISTED, **filters)
    if as_json:
        for row in rows:
            print_json(row)
        return
    print_table(
        ("time", "gate", "action", "by", "answer", "ran", "step"),
        (
            (
                f"{datetime.fromisoformat(verdict['time']).astimezone():%Y-%m-%d %H:%M:%S}",
                row["gate"],
                verdict["action"] if verdict["enforced"] else f"would {verdict['action']}",
                verdict["decided_by"],
                verdict["answer"] or "",
                {True: "yes", False: "no", None: ""}[verdict["ran"]],
                brief(row),
            )
            for row in rows
            for verdict in [row["verdict"]]
        ),
    )
