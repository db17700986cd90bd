"""Timing, and the inputs that several parts share."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any, TypeVar
from unittest.mock import patch

from guardrail.guard import Guard
from recipe.data import Row, read_rows

T = TypeVar("T")

QUICK = "GUARDRAIL_QUICK_BENCHMARK"  # an environment variable, so that it reaches the process of each part
GUARDRAIL = [str(Path(sys.executable).with_name("guardrail"))]
TEAM = {
    "type": "choice",
    "instructions": "Which team should handle this support ticket?",
    "criteria": {
        "billing": "payments, invoices, refunds, plans, prices",
        "technical": "bugs, crashes, errors, things not working",
        "account": "login, password, profile, users, account settings",
    },
}


def some(count: int) -> int:
    """The size of a sample: a twentieth of it with `--quick`."""
    return max(count // 20, 2) if QUICK in os.environ else count


@contextmanager
def fresh_home() -> Iterator[Path]:
    defaults = {"GUARDRAIL_POLICY": "default", "GUARDRAIL_API_KEY": ""}
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, defaults, GUARDRAIL_HOME=home):
        yield Path(home)


def milliseconds(work: Callable[[T], object], given: T) -> float:
    started = time.perf_counter()
    work(given)
    return 1000 * (time.perf_counter() - started)


def summarised(name: str, times: list[float]) -> float:
    """Prints a row of the table, and returns the median."""
    slow = quantiles(times, n=20, method="inclusive")[-1] if len(times) > 1 else times[0]
    print(f"| {name} | {len(times)} | {median(times):.2f} | {slow:.2f} |", flush=True)
    return median(times)


def timed(name: str, work: Callable[[T], object], inputs: Iterable[T]) -> float:
    return summarised(name, [milliseconds(work, given) for given in inputs])


def loaded_guard(policy: Path | str = "default") -> Guard:
    """Its models are loaded, and its caches are empty."""
    guard = Guard(policy, approver="interrupt")
    _ = guard.models.for_gate("risk"), guard.models.for_gate("done")
    return guard


def shell(command: str, **fields: Any) -> Row:
    return {"gate": "risk", "tool": "bash", "arguments": {"command": command}, **fields}


def real_commands(data: Path) -> list[Row]:
    rows = read_rows(data / "risk/test-agents.jsonl.gz")
    return [{**row, "conversation": row["group"]} for row in rows[: some(len(rows))]]


def steps_by_gate(data: Path, count: int) -> dict[str, list[Row]]:
    """Real steps of each built-in gate."""
    files = {"route": "route/test-bfcl_live_multiple", "result": "result/test", "done": "done/test"}
    rows = {"risk": real_commands(data)} | {gate: read_rows(data / f"{file}.jsonl.gz") for gate, file in files.items()}
    return {gate: steps[:: len(steps) // count][:count] for gate, steps in rows.items()}
