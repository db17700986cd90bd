"""`guardrail mcp`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from guardrail._util.extras import require
from guardrail.cli.common import InboxOption, ModelOption, PolicyOption, ReloadOption, check_model
from guardrail.guard import Guard


def mcp(
    server: Annotated[list[str], typer.Argument(metavar="-- COMMAND... | URL", help="The MCP server to guard.")],
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME: VALUE'", help="A header to send to the URL. $VARIABLES are filled in."),
    ] = None,
    project: Annotated[
        Path, typer.Option(metavar="DIR", exists=True, file_okay=False, help="The folder that the tools work in.")
    ] = Path(),
    agent: Annotated[str, typer.Option(metavar="NAME", help="A name for the log.")] = "mcp",
    inbox: InboxOption = False,
    reload: ReloadOption = True,
    route: Annotated[bool, typer.Option("--route", help="Hide a large server's tools until they are fetched.")] = False,
    policy: PolicyOption = None,
    model: ModelOption = None,
) -> None:
    """Guard an MCP server's tools, as a proxy on standard input and output."""
    require("mcp", "mcp")
    from guardrail.adapters.mcp.transports import open_server, run_proxy

    check_model(model)
    upstream = open_server(server, header or [])
    guard = Guard(policy, model=model, approver="inbox" if inbox else "interrupt", reload=reload)
    run_proxy(upstream, guard, route=route, agent=agent, cwd=os.path.abspath(project))
