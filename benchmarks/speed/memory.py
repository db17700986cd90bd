"""Memory over many decisions. Conversations, paths and one command in twenty are new throughout."""

from pathlib import Path

from benchmarks.speed.timing import shell, some
from guardrail.guard import Guard

_DECISIONS, _REPORTS = some(20_000), 5


def run(data: Path) -> None:
    guard = Guard()
    for n in range(1, _DECISIONS + 1):
        command = f"make target-{n:x}" if n % 20 == 0 else f"cat src/module_{n}.py"
        guard.decide(shell(command, conversation=str(n // 50), cwd="/home/user/project"))
        if n % (_DECISIONS // _REPORTS) == 0:
            resident = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmRSS" in line)
            print(f"After {n:,} decisions: {int(resident.split()[1]) / 1024:.1f} MB", flush=True)
