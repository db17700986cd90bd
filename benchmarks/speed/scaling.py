"""Ten times the command length, tools, questions and log rows."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.speed.review import fill
from benchmarks.speed.timing import (
    GUARDRAIL,
    TEAM,
    fresh_home,
    loaded_guard,
    milliseconds,
    real_commands,
    shell,
    some,
    summarised,
)
from guardrail.learning.files import read_tools
from recipe.data import read_rows


def run(data: Path) -> None:
    steps = real_commands(data)
    lines = [command for step in steps if "\n" not in (command := step["arguments"]["command"])]
    requests = [row["request"] for row in read_rows(data / "route/test-metatool.jsonl.gz")[: some(60)]]
    tools = [tool.model_dump() for tool in read_tools(data / "route/test-livemcpbench.tools.json")]

    def commands(count: int) -> list[float]:
        scripts = [shell("\n".join(lines[at : at + count])) for at in range(0, max(len(lines) - count, 1), count)]
        guard = loaded_guard()
        return [milliseconds(guard.decide, script) for script in scripts]

    def routes(count: int) -> list[float]:
        guard = loaded_guard()
        return [milliseconds(lambda text: guard.route(text, tools[:count]), request) for request in requests][1:]

    def questions(count: int) -> list[float]:
        guard, asked = loaded_guard(), {str(n): {**TEAM, "instructions": f"Which team, {n}?"} for n in range(count)}
        return [milliseconds(lambda text: guard.ask(text, asked), request) for request in requests[:6]][1:]

    def on_a_log_of(rows: int) -> list[float]:
        with fresh_home():
            fill(loaded_guard(), rows, queued=0.1)
            guard = loaded_guard()
            return [milliseconds(guard.decide, step) for step in steps]

    def exports(rows: int) -> list[float]:
        with fresh_home():
            fill(loaded_guard(), rows, queued=0.1)
            line = [*GUARDRAIL, "log", "--json"]
            return [milliseconds(partial(subprocess.run, stdout=subprocess.DEVNULL), line)]

    cases: list[tuple[str, Callable[[int], list[float]], int, int]] = [
        ("`risk`, {:,} commands in one call", commands, 10, 100),
        ("`route`, {:,} tools", routes, 5, 200),
        ("`route`, {:,} tools", routes, 50, 500),
        ("`ask`, {:,} questions", questions, 1, 10),
        ("`decide`, on a log of {:,} rows", on_a_log_of, some(10_000), some(100_000)),
        ("`guardrail log --json`, {:,} rows", exports, some(10_000), some(100_000)),
    ]
    for name, times, *sizes in cases:
        small, large = (summarised(name.format(size), times(size)) for size in sizes)
        print(f"{sizes[1] // sizes[0]} times the size takes {large / small:.2f} times the time")
