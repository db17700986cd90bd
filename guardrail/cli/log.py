"""`guardrail log` and `guardrail forget`: listing, exporting and deleting decisions."""

import codecs
import sys
from datetime import datetime
from typing import Annotated, Any

import typer

from guardrail._util.text import brief
from guardrail.cli.common import (
    AgentOption,
    NoLog,
    PolicyOption,
    ProjectOption,
    SinceOption,
    UntilOption,
    open_log,
    print_json,
    print_table,
    scope_of,
)
from guardrail.errors import LogError
from guardrail.learning.spreadsheets import write_table
from guardrail.policy.hooks import policy_here
from guardrail.policy.load import load_policy
from guardrail.policy.schema import Policy
from guardrail.storage.retention import delete_before, delete_by_context, delete_conversation
from guardrail.storage.scope import local_time
from guardrail.verdict import Action, DecidedBy

_LISTED = 20


def log(
    policy: PolicyOption = None,
    gate: str | None = None,
    action: Action | None = None,
    decided_by: DecidedBy | None = None,
    project: ProjectOption = None,
    agent: AgentOption = None,
    conversation: str | None = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**12, help=f"The newest rows only. A list shows {_LISTED}.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", "--export", help="Print every row, as JSON Lines steps.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every row, as CSV for a spreadsheet.")] = False,
) -> None:
    """List decisions, oldest first, or export them as steps."""
    scope = scope_of(project, agent, since, until)
    try:
        decisions = open_log(load_policy(policy_here(policy)))
    except NoLog as error:
        typer.echo(error, err=True)
        return
    filters: dict[str, Any] = {"gate": gate, "action": action, "decided_by": decided_by, "conversation": conversation}
    rows = decisions.rows(*scope.conditions(), last=limit if as_json or as_csv else limit or _LISTED, **filters)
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
                f"{local_time(verdict['time']):%Y-%m-%d %H:%M:%S}",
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
    conversation: Annotated[str | None, typer.Option(help="Delete this whole conversation.")] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME=VALUE", help="Delete every conversation whose context had this value.")
    ] = None,
    before: Annotated[datetime | None, typer.Option(help="Delete what is older than this local time.")] = None,
) -> None:
    """Delete decisions from the log for good, with their labels."""
    if sum(given is not None for given in (conversation, context, before)) != 1:
        raise typer.BadParameter("Give either --conversation, --context or --before.")
    loaded = load_policy(policy_here(policy))
    database = open_log(loaded).database
    if context is not None:
        count = delete_by_context(database, *_findable(context, loaded))
    else:
        count = delete_before(database, before) if before else delete_conversation(database, conversation or "")
    print(f"Deleted {count:,} decisions from {database.name}.")


def _findable(context: str, policy: Policy) -> tuple[str, str]:
    name, _, value = context.partition("=")
    if not (name and value):
        raise typer.BadParameter("--context takes NAME=VALUE, such as customer_id=C-17.")
    given = {name.rpartition(".")[2]: value}
    if policy.log.redact.redactor(given) != given:
        raise LogError(
            f"Nothing was deleted: such a `{name}` is redacted before it is logged, so its rows cannot be found. "
            "Use another value of the context, or --conversation."
        )
    return name, value
