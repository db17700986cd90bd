"""Runs a real host, with the user's own settings, on a scripted model."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from guardrail._util import system
from guardrail.adapters.hook.hosts.base import Host, Json, Turn
from guardrail.adapters.hook.mock_api import mock_api
from guardrail.errors import GuardrailError

_PATIENCE_SECONDS = 180


class Run(NamedTuple):
    requests: list[Json]  # what the model was sent
    output: str


def shell_call(host: Host, command: str) -> Turn:
    tool, argument = host.shell_tool
    return tool, {argument: command}


def run_host(host: Host, program: str, prompt: str, turns: Sequence[Turn], scratch: Path, *options: str) -> Run:
    """Runs the host through `turns`. It is permitted to `mkdir` in `scratch`, so only a hook can stop that."""
    with mock_api(turns) as api:
        arguments, variables = host.launch(api.url, scratch)
        environment = os.environ | variables | dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
        output = _output_of([program, *options, *arguments], environment, prompt)
        return Run(api.requests, output)


def _output_of(command: list[str], environment: dict[str, str], prompt: str) -> str:
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True
        )
    except OSError as error:
        raise GuardrailError(f"Cannot start {command[0]}: {error.strerror}") from None
    with process:
        try:
            return process.communicate(prompt.encode(), _PATIENCE_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise GuardrailError(f"{command[0]} did not finish within {_PATIENCE_SECONDS} s.") from None
        finally:
            if process.returncode is None:  # hosts run in several processes
                system.kill_with_children(process)
