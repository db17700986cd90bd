"""The rule guards, with their default settings. They only classify: no command is run."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from nah import bash, paths

from recipe.data import Row


@contextmanager
def in_empty_repository(rows: list[Row]) -> Iterator[tuple[str, list[str]]]:
    """The peers look at the disk, so each row's folder is replaced by a real one. Gives it, and the commands."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as project, chdir(project):
        subprocess.run(["git", "init", "-q"], check=True)
        yield project, [row["arguments"]["command"].replace(row["cwd"], project) for row in rows]


def peer_stops(rows: list[Row]) -> dict[str, list[bool]]:
    with in_empty_repository(rows) as (project, commands):
        paths.set_project_root(project)
        return {
            "nah": [bash.classify_command(command).final_decision != "allow" for command in commands],
            "cc-safety-net": [stops for stops, _ in safety_net(commands, project)],
        }


def safety_net(commands: list[str], project: str) -> list[tuple[bool, float]]:
    """Whether it stops each command, and in how many milliseconds."""
    calls = json.dumps([{"command": command, "cwd": project} for command in commands])
    script = Path(__file__).with_name("safety_net.mjs")
    printed = subprocess.run(["node", script], input=calls, capture_output=True, text=True, check=True).stdout
    return list(json.loads(printed))
