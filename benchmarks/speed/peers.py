"""`Guard.decide` on real commands, beside cc-safety-net in process."""

from pathlib import Path

from benchmarks.peers import in_empty_repository, safety_net
from benchmarks.speed.timing import loaded_guard, real_commands, shell, summarised, timed


def run(data: Path) -> None:
    steps = real_commands(data)
    with in_empty_repository(steps) as (project, commands):
        here = [shell(c, cwd=project, conversation=s["group"]) for c, s in zip(commands, steps, strict=True)]
        ours = timed("`decide`, real commands in a repository on this machine", loaded_guard().decide, here)
        theirs = summarised("cc-safety-net in process, the same", [ms for _, ms in safety_net(commands, project)])
    print(f"The replay takes {ours / theirs:.2f} times cc-safety-net's time")
