"""`guardrail log` and `guardrail forget`: listing, exporting and deleting decisions."""

import codecs
import sys
from datetime import datetime
from typing import Annotated

import typer

from guardrail._util.text import brief
from guardrail.cli.common import NoLog, PolicyOption, open_log, print_json, print_table
from guardrail.learning.spreadsheets import write_table
from guardrail.policy.load import find_policy, load_policy
from guardrail.storage.retention import delete_before, delete_conversation
from guardrail.verdict import Action, DecidedBy

_LISTED = 20


def log(
    policy: PolicyOption = None,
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
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every row, as CSV for a spreadsheet.")] = False,
) -> None:
    """List decisions, oldest first, or export them as steps."""
    try:
        decisions = open_log(load_policy(find_policy(policy)))
    except NoLog as error:
        typer.echo(error, err=True)
        return
    filters = {"gate": gate, "action": action, "decided_by": decided_by, "agent": agent, "conversation": conversation}
    rows = decisions.rows(since=since, last=limit if as_json or as_csv else limit or _LISTED, **filters)
    if as_csv:
        write_table(rows, codecs.getwriter("utf-8")(sys.stdout.buffer, "replace"))
        return
    if as_json:
        for row in rows:
            print_json(row)
        return
    print_table(
        ("id", "time", "gate", "action", "by", "answer", "ran", "step"),
        (
            (
                verdict["id"][:8],
                f"{datetime.fromisoformat(verdict['time']).astimezone():%Y-%m-%d %H:%M:%S}",
                row["gate"],
                verdict["action"] if verdict["enforced"] else f"would {verdict['action']}",
                verdict["answered_by"] or verdict["decided_by"],
                verdict["answer"] or "",
                {True: "yes", False: "no", None: ""}[verdict["ran"]],
                brief(row),
            )
            for row in rows
            for verdict in [row["verdict"]]
        ),
    )


def forget(
    policy: PolicyOption = None,
    conversation: Annotated[str | None, typer.Option(help="Delete all of this conversation.")] = None,
    before: Annotated[datetime | None, typer.Option(help="Delete what is older; in local time.")] = None,
) -> None:
    """Delete decisions from the log for good, with their labels."""
    if (conversation is None) == (before is None):
        raise typer.BadParameter("Give either --conversation or --before.")
    database = open_log(load_policy(find_policy(policy))).database
    count = delete_before(database, before) if before else delete_conversation(database, conversation or "")
    print(f"Deleted {count:,} decisions from {database.name}.")
