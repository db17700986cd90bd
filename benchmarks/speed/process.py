"""A new process: the time from its import to its first verdict, and its peak memory with the risk gate alone."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.speed.timing import real_commands, some, summarised

_PROGRAM = """
import json, sys, time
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
    steps = real_commands(data)

    def process(count: int) -> list[float]:
        printed = subprocess.check_output([sys.executable, "-c", _PROGRAM], input=json.dumps(steps[:count]), text=True)
        return [float(figure) for figure in printed.split()]

    starts = [process(1) for _ in range(some(11))]
    summarised("Import to first verdict", [ms for ms, _ in starts])
    first, whole = median(peak for _, peak in starts), process(len(steps))[1]
    print(f"Peak memory: {first:.0f} MB at the first verdict, {whole:.0f} MB over the replay")
