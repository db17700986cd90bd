"""Times the warm `guardrail hook` beside cc-safety-net's hook, each as a whole process. No command is run."""

import argparse
import json
import os
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles

from guardrail.adapters.hook.process import stop
from guardrail.home import HOOK_FOLDER

HOOKS = {
    "guardrail": [str(Path(sysconfig.get_path("scripts"), "guardrail")), "hook"],
    "cc-safety-net": [str(Path(__file__).parent / "node_modules/.bin/cc-safety-net"), "hook", "--claude-code"],
}
_WARM_UP = "git reset --hard HEAD~3"
# Each gets a new number every time, so that no cache knows it.
_COMMANDS = (
    "pytest -q tests/test_{}.py",
    "git log --oneline -{} && git diff --stat",
    "grep -rn 'handler_{}' src | head -20",
    "cd web && npm run build -- --port {}",
    "git push --force origin fix-{}",
)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200)
    texts = islice(cycle(_COMMANDS), max(2, parser.parse_args().calls))
    times = time_hooks([text.format(number) for number, text in enumerate(texts, 1)])
    print("| Hook | Calls | Median, ms | 95th percentile, ms |\n|---|---|---|---|")
    for name, ms in times.items():
        print(f"| {name} | {len(ms)} | {median(ms):.1f} | {quantiles(ms, n=20, method='inclusive')[-1]:.1f} |")
    print(f"Guardrail takes {median(times['guardrail']) / median(times['cc-safety-net']):.0%} of the time.")


if __name__ == "__main__":
    main()
