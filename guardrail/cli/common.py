"""Options and output that the commands share."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from guardrail._util.text import printable
from guardrail.errors import LogError, ModelError
from guardrail.gates.audits import Floors
from guardrail.guard import Guard
from guardrail.models.kinds import AS_SHIPPED, kind_of
from guardrail.policy.schema import Policy
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog
from guardrail.storage.scope import Scope

PolicyOption = Annotated[
    str | None, typer.Option("--policy", metavar="FILE", help="A policy file, or the name default, strict or observe.")
]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="DIR", help="A folder of trained models, `shipped`, or kind:source.")
]
InboxOption = Annotated[bool, typer.Option("--inbox", help="Put asks into the inbox, and not to the client.")]
ReloadOption = Annotated[bool, typer.Option(help="Pick up changes to the policy's file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
GateOption = Annotated[str | None, typer.Option(help="The gate to use for rows that do not name one.")]
ToolsOption = Annotated[Path | None, typer.Option("--tools", metavar="FILE", help="A JSON list of tool definitions.")]
ProjectOption = Annotated[str | None, typer.Option(metavar="DIR", help="Only the calls in this project's folder.")]
AgentOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's decisions.")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="DAY", help="From today, yesterday, a day or a time on, in local time.")
]
UntilOption = Annotated[str | None, typer.Option(metavar="DAY", help="Up to the end of this day, or up to this time.")]


def local_guard(policy: str | Path | None, model: str | None) -> Guard:
    """A guard that asks nobody and logs nothing. An ask stays an ask."""
    check_model(model)
    guard = Guard(policy, model=model, approver="interrupt", log=False, reload=False)
    guard.judge = None
    if model and kind_of(model):
        guard.models.base(guard.models.source_of(""))  # a wrong name is the user's mistake, so it ends the command
    return guard


def audited(guard: Guard) -> Guard:
    """Makes a guard that logs nothing follow the audits in the log, so that a tightened gate stays tight."""
    guard.floors = Floors.of_existing_log(guard.policy)
    return guard


def check_model(model: str | None) -> None:
    if model and model != AS_SHIPPED and not kind_of(model) and not Path(model).expanduser().is_dir():
        raise ModelError(f"There is no model folder {model}.")
    if model and not kind_of(model) and any(Path(model).expanduser().glob("*config.json")):
        raise ModelError(f"{model} holds another kind of model. Name the kind, as in laya:{model} or readout:{model}.")


class NoLog(LogError):
    """Nothing has been logged yet."""


def open_log(policy: Policy) -> DecisionLog:
    """The log that guards with this policy write."""
    database = Database.of_log(policy.log.url)
    if database.is_missing:
        raise NoLog(f"Nothing has been logged in {database.file}.")
    return DecisionLog(database)


def scope_of(project: str | None, agent: str | None, since: str | None, until: str | None) -> Scope:
    return Scope.of(project and os.path.abspath(os.path.expanduser(project)), agent, since, until)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Cells are shown as text, never as markup or terminal codes."""
    table = Table(box=None, pad_edge=False, show_header=bool(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 400
    console.print(table)
