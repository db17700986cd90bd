"""The `guardrail` command."""

import sys
from io import TextIOWrapper
from pkgutil import resolve_name

from guardrail.errors import GuardrailError

_COMMANDS = {
    "status": "guardrail.cli.status:status",
    "check": "guardrail.cli.check:check",
    "decide": "guardrail.cli.decide:decide",
    "eval": "guardrail.cli.evaluate:evaluate",
    "init": "guardrail.cli.policies:init",
    "test": "guardrail.cli.policies:test",
    "allow": "guardrail.cli.allow:allow",
    "restore": "guardrail.cli.restore:restore",
    "approvals": "guardrail.cli.approvals:approvals",
    "log": "guardrail.cli.log:log",
    "forget": "guardrail.cli.log:forget",
    "review": "guardrail.cli.review:review",
    "train": "guardrail.cli.train:train",
    "rollback": "guardrail.cli.train:rollback",
    "replay": "guardrail.cli.replay:replay",
    "export": "guardrail.cli.export:export",
}
# Windows' shells leave `*` to the program. Other commands take text, such as a call, which must stay as it is.
_TAKE_FILES = ("eval", "train", "replay")


def main() -> None:
    import typer

    for stream in (sys.stdout, sys.stderr):  # on Windows, a pipe or a file would get the legacy code page
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def options(version: bool = typer.Option(False, "--version", callback=_version, help="Print the version.")) -> None:
        """Guards an AI agent's tool loop with a small local model."""

    called = next(iter(sys.argv[1:]), "")
    try:
        for name, home in _commands_for(called).items():
            command = resolve_name(home)
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name)
            else:
                app.command(name)(command)
        app(windows_expand_args=called in _TAKE_FILES)
    except GuardrailError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def _version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"guardrail {version('guardrail-gate')}")
        sys.exit(0)


def _commands_for(name: str) -> dict[str, str]:
    """Only the command that is called needs importing. Hosts register theirs, since the core imports no adapter."""
    if name == "--version":
        return {}
    commands = _COMMANDS
    if name not in commands:
        from importlib.metadata import entry_points

        commands = commands | {entry.name: entry.value for entry in entry_points(group="guardrail.commands")}
    return {name: commands[name]} if name in commands else commands
