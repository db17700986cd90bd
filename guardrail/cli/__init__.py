"""The `guardrail` command."""

import sys
from importlib.metadata import entry_points

from guardrail.errors import GuardrailError


def main() -> None:
    import typer

    from guardrail.cli import check, decide, evaluate, log, policies

    app = typer.Typer(
        help="Guards an AI agent's tool loop with a small local model.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for command in (check.check, decide.decide, policies.init, policies.test, log.log):
        app.command()(command)
    app.command("eval")(evaluate.evaluate)
    for entry in entry_points(group="guardrail.commands"):  # hosts' commands, since the core imports no adapter
        app.command(entry.name)(entry.load())
    try:
        app()
    except GuardrailError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
