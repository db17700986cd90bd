"""Options and output that the commands share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from guardrail.errors import ModelError
from guardrail.guard import Guard
from guardrail.text import printable

PolicyOption = Annotated[
    str | None, typer.Option("--policy", metavar="FILE", help="A policy file, or default, strict or observe.")
]
ModelOption = Annotated[Path | None, typer.Option("--model", metavar="DIR", help="A folder of trained models.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ToolsOption = Annotated[Path | None, typer.Option("--tools", metavar="FILE", help="A JSON list of tools.")]


def local_guard(policy: str | None, model: Path | None) -> Guard:
    """A guard that asks nobody and logs nothing. An ask stays an ask."""
    if model and not model.is_dir():
        raise ModelError(f"There is no model folder {model}.")
    return Guard(policy, model=model, approver="interrupt", log=False)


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
