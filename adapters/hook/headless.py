"""Runs a real host, with the user's own settings, on a scripted model."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from guardrail.adapters.hook import settings
from guardrail.adapters.hook.hosts import GEMINI, Host
from guardrail.adapters.hook.mock_api import Json, Turn, mock_api
from guardrail.errors import GuardrailError

_PATIENCE_SECONDS = 180
_SHELLS = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd"), "gemini": ("run_shell_command", "command")}
_Launch = tuple[list[str], dict[str, str]]  # arguments and environment


class Run(NamedTuple):
    requests: list[Json]  # what the model was sent
    output: str


def shell_call(host: Host, command: str) -> Turn:
    tool, argument = _SHELLS[host.name]
    return tool, {argument: command}


def run_host(host: Host, program: str, prompt: str, turns: Sequence[Turn], scratch: Path, *options: str) -> Run:
    """The host itself permits `touch` in `scratch`, so that only a hook can stop them."""
    with mock_api(turns) as api:
        arguments, variables = _LAUNCHES[host.name](api.url, scratch)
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
                os.killpg(process.pid, signal.SIGKILL)


def _claude(url: str, scratch: Path) -> _Launch:
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "mock", "ANTHROPIC_AUTH_TOKEN": ""}
    variables |= {f"CLAUDE_CODE_USE_{provider}": "0" for provider in ("BEDROCK", "VERTEX", "FOUNDRY")}
    quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    variables |= dict.fromkeys(quiet, "1")
    overriding = json.dumps({"env": variables})  # the user's settings may name a real endpoint
    arguments = ["--print", "--settings", overriding, "--strict-mcp-config", "--permission-mode", "default"]
    return [*arguments, "--allowedTools", "Bash(touch *)", "--add-dir", str(scratch)], variables


def _codex(url: str, scratch: Path) -> _Launch:
    overrides = [
        'model_provider="mock"',
        f'model_providers.mock={{name="mock", base_url="{url}/v1", wire_api="responses"}}',
        *("analytics.enabled=false", "check_for_update_on_startup=false"),
        *("features.apps=false", "features.plugins=false"),
    ]
    arguments = ["exec", "--ephemeral", "--skip-git-repo-check", "--model", "mock", "--sandbox", "workspace-write"]
    return [*arguments, "--add-dir", str(scratch), *(word for line in overrides for word in ("-c", line))], {}


def _gemini(url: str, scratch: Path) -> _Launch:
    """Only its settings can choose how it signs in, so it gets a copy of them."""
    own = settings.read(GEMINI.settings_file())
    own["security"] = {**own.get("security", {}), "auth": {"selectedType": "gemini-api-key"}}
    own |= {"privacy": {"usageStatisticsEnabled": False}, "telemetry": {"enabled": False}, "mcpServers": {}}
    own["general"] = {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}
    (scratch / ".gemini").mkdir(exist_ok=True)
    GEMINI.settings_file(scratch).write_text(json.dumps(own), encoding="utf-8")
    variables = {"GEMINI_CLI_HOME": str(scratch), "GEMINI_API_KEY": "mock", "GOOGLE_GEMINI_BASE_URL": url}
    variables["GEMINI_CLI_TRUSTED_FOLDERS_PATH"] = str(GEMINI.user_folder() / "trustedFolders.json")
    return ["--model", "mock", "--approval-mode", "yolo", "--include-directories", str(scratch)], variables


_LAUNCHES = {"claude": _claude, "codex": _codex, "gemini": _gemini}
