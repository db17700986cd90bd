"""Times the warm `guardrail hook` beside cc-safety-net's hook, each as a whole process. No command is run."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.timing import GUARDRAIL, real_commands, summarised
from guardrail._util.home import HOOK_FOLDER
from guardrail.adapters.hook.process import stop

HOOKS = {
    "guardrail": [*GUARDRAIL, "hook"],
    "cc-safety-net": [str(Path(__file__).parents[1] / "node_modules/.bin/cc-safety-net"), "hook", "--claude-code"],
}
_WARM_UP = "git reset --hard HEAD~3"


def time_hooks(commands: Sequence[str]) -> dict[str, list[float]]:
    """Milliseconds for each command, by hook. They take turns, so that both meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in HOOKS}
    with tempfile.TemporaryDirectory() as scratch:
        home, project = Path(scratch, "guardrail"), Path(scratch, "project")
        subprocess.run(["git", "init", "-q", project], check=True)
        environment = os.environ | {"HOME": scratch, "GUARDRAIL_HOME": str(home), "CLAUDE_PROJECT_DIR": str(project)}
        shared = {"hook_event_name": "PreToolUse", "session_id": "benchmark", "cwd": str(project), "tool_name": "Bash"}
        try:
            for number, command in enumerate([_WARM_UP, *commands]):
                event = json.dumps({**shared, "tool_use_id": str(number), "tool_input": {"command": command}}).encode()
                for name, hook in HOOKS.items():
                    started = time.perf_counter()
                    reply = subprocess.check_output(hook, input=event, env=environment, cwd=project)
                    if number:
                        times[name].append(1000 * (time.perf_counter() - started))
                    if b"could not judge" in reply or not (number or reply):
                        raise RuntimeError(f"{name} did not judge `{command}`: {reply!r}")
        finally:
            stop(home / HOOK_FOLDER)
    return times


def run(data: Path) -> None:
    times = time_hooks([step["arguments"]["command"] for step in real_commands(data)[::8]])
    ours, theirs = (summarised(f"The hook of {name}, whole process", ms) for name, ms in times.items())
    print(f"The hook takes {ours / theirs:.0%} of cc-safety-net's time")
