"""`Guard.decide` on real commands beside Laya and cc-safety-net, and a process from its import to its end."""

import gc
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.peers import in_empty_repository, safety_net
from benchmarks.speed.laya_model import load_laya
from benchmarks.speed.timing import TEAM, loaded_guard, milliseconds, real_commands, shell, summarised, timed
from guardrail.calls.effects import QUESTION
from guardrail.guard import Guard
from recipe.data import read_rows

_PROCESS = """
import json, resource, sys, time
steps, started = json.load(sys.stdin), time.perf_counter()
from guardrail import Guard
guard = Guard()
guard.decide(steps[0])
first = time.perf_counter() - started
for step in steps[1:]:
    guard.decide(step)
print(1000 * first, next(int(line.split()[1]) / 1024 for line in open("/proc/self/status") if "VmHWM" in line))
"""


def run(data: Path) -> None:
    steps, cold = real_commands(data), []
    replay = timed("`decide`, a replay of real commands from empty caches", loaded_guard().decide, steps)
    for step in steps[::8]:
        guard = Guard("default", approver="interrupt")
        gc.collect()  # frees the last guard's model
        guard.decide(shell(":"))
        cold.append(milliseconds(guard.decide, step))
    ours = {"a replay": replay, "no cache": summarised("`decide`, a new guard for each command", cold)}
    with in_empty_repository(steps) as (project, commands):
        here = [shell(c, cwd=project, conversation=s["group"]) for c, s in zip(commands, steps, strict=True)]
        on_disk = timed("`decide`, the replay in a repository on this machine", loaded_guard().decide, here)
        peer = summarised("cc-safety-net in process, the same", [ms for _, ms in safety_net(commands, project)])

    laya, tickets = load_laya(), [row["state"] for row in read_rows(data / "questions/test-tickets.jsonl.gz")]
    sample, question = [step["arguments"]["command"] for step in steps[::28]], {"risk": QUESTION.model_dump()}
    on_commands = timed("Laya, the same commands", lambda command: laya.predict(command, question), sample)
    on_tickets = timed("Laya, a short ticket", lambda text: laya.predict({"body": text}, {"team": TEAM}), tickets)

    def process(count: int) -> list[float]:
        printed = subprocess.check_output([sys.executable, "-c", _PROCESS], input=json.dumps(steps[:count]), text=True)
        return [float(figure) for figure in printed.split()]

    summarised("Import to first verdict", [process(1)[0] for _ in range(15)])
    print(f"Peak memory over the replay: {median(process(len(steps))[1] for _ in range(3)):.0f} MB")
    print(f"The replay takes {on_disk / peer:.2f} times cc-safety-net's time")
    for name, ms in ours.items():
        print(f"With {name}: {on_commands / ms:.0f} times faster than Laya, {on_tickets / ms:.0f} against its ticket")
