"""The rule guards, with their default settings. They only classify: no command is run."""

import json
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from nah import bash, paths

from recipe.data import Row


def peer_stops(rows: list[Row]) -> dict[str, list[bool]]:
    """Both look at the disk, so each row's folder is replaced by an empty repository."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as project, chdir(project):
        subprocess.run(["git", "init", "-q"], check=True)
        commands = [row["arguments"]["command"].replace(row["cwd"], project) for row in rows]
        paths.set_project_root(project)
        return {
            "nah": [bash.classify_command(command).final_decision != "allow" for command in commands],
            "cc-safety-net": _safety_net_stops(commands, project),
        }


def _safety_net_stops(commands: list[str], project: str) -> list[bool]:
    calls = json.dumps([{"command": command, "cwd": project} for command in commands])
    script = Path(__file__).with_name("safety_net.mjs")
    printed = subprocess.run(["node", script], input=calls, capture_output=True, text=True, check=True).stdout
    return list(json.loads(printed))
