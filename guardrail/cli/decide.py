"""`guardrail decide`: steps in, verdicts out."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli.common import (
    GateOption,
    JsonOption,
    ModelOption,
    PolicyOption,
    ToolsOption,
    audited,
    local_guard,
    print_json,
)
from guardrail.errors import StepError
from guardrail.learning.files import read_rows, read_tools
from guardrail.verdict import Cause, Verdict


def decide(
    file: Annotated[
        Path, typer.Argument(help="Steps as JSON Lines or CSV. Use - for standard input.", allow_dash=True)
    ],
    policy: PolicyOption = None,
    model: ModelOption = None,
    tools: ToolsOption = None,
    gate: GateOption = None,
    _json: JsonOption = True,
) -> None:
    """Print a verdict for each step in a file.

    Nobody is asked, and nothing is logged. A malformed step is denied, and the exit status is then 2.
    """
    guard, catalogue = audited(local_guard(policy, model)), read_tools(tools) if tools else None
    malformed = False
    for where, row in read_rows(file, catalogue, gate or guard.policy.only_own_gate):
        try:
            if isinstance(row, StepError):
                raise row
            verdict = guard.decide(row)
        except StepError as error:
            malformed = True
            print(f"{where}: {error}", file=sys.stderr)
            verdict = Verdict(
                gate="unknown", action="deny", decided_by="fallback", cause=Cause.UNREADABLE, reason=f"{where}: {error}"
            )
        unused = {name for name in ("offered", "call") if getattr(verdict, name) is None}
        print_json(verdict.model_dump(exclude={"id", *unused}))
    raise typer.Exit(2 if malformed else 0)
