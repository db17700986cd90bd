"""The largest inputs: a catalogue of 2,000 tools, a result of 200,000 rows, and a conversation of 4,000 calls."""

import resource
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.speed.timing import loaded_guard, milliseconds, shell, some, summarised, timed
from guardrail.learning.files import read_tools
from recipe.data import call_of, read_rows


def run(data: Path) -> None:
    _rows()  # first, since the peak of memory never falls
    _tools(data)
    _conversations(data)


def _rows() -> None:
    guard = loaded_guard()
    rows = [{"id": n, "name": f"user {n}", "email": f"user{n}@example.com"} for n in range(some(200_000))]
    guard.result("query", {}, rows[:100])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for count in (len(rows) // 100, len(rows) // 10, len(rows)):
        timed(f"A result of {count:,} rows", partial(guard.result, "query", {}), [rows[n:count] for n in range(3)])
    print(f"It raises peak memory by {(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024:.0f} MB")


def _tools(data: Path) -> None:
    tools = [tool.model_dump() for tool in read_tools(data / "route/train-sealtools.tools.json")[: some(2000)]]
    requests = [row["request"] for row in read_rows(data / "route/train-sealtools.jsonl.gz")[: some(30)]]
    for name in ("never seen before", "in a new guard, with their vectors on disk"):
        route = partial(loaded_guard().route, tools=tools)
        timed(f"`route`, {len(tools):,} tools {name}", route, requests[:1])
    timed(f"`route`, {len(tools):,} tools, later requests", route, requests[1:])


def _conversations(data: Path) -> None:
    """Recorded calls of coding agents with any tool, and then the worst case for the guard's memory."""
    events = (event for row in read_rows(data / "coding/unlabelled.jsonl.gz") for event in row["events"])
    calls = islice((event for event in events if "tool" in event), some(4000))
    recorded = [dict(zip(("tool", "arguments"), call_of(call), strict=True), gate="risk") for call in calls]
    deletes = [shell(f"rm -rf ~/projects/old{n}") for n in range(len(recorded))]
    for name, steps in (("recorded calls", recorded), ("stopped deletes", deletes)):
        guard, tenth = loaded_guard(), len(steps) // 10
        times = [milliseconds(guard.decide, step | {"conversation": name}) for step in steps]
        summarised(f"A conversation of {len(steps):,} {name}: the first tenth", times[:tenth])
        summarised(f"A conversation of {len(steps):,} {name}: the last tenth", times[-tenth:])
