"""Times the review page on a large log, through `guardrail review` and HTTP."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import httpx
import sqlalchemy as sql

from benchmarks.speed.timing import some
from guardrail.guard import Guard
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.tables import decisions

_SEEDS = 500  # real decisions, all different, of which the rest are copies
_LABELS = 2_000
_DAYS = 90
_OVERVIEW_FILTERS = {
    "of today": {"since": "today"},
    "of one agent": {"agent": "agent-1"},
    "of one project": {"project": "/home/user/project-2"},
    "with every filter": {"agent": "agent-1", "project": "/home/user/project-2", "since": "2020-01-01"},
    "that matches nothing": {"agent": "nobody"},
}
_COMMANDS = [
    "cd src && grep -rn 'name{n}' . | head -{n}",
    "pytest tests/test_{n}.py -x -q 2>&1 | tail -20",
    "shipit release v{n} && git push origin v{n}",
    "git add -A && git commit -m 'Fix {n}' && git log --oneline -{n}",
]


def _step(n: int) -> dict[str, Any]:
    step = {"conversation": str(n // 20), "agent": f"agent-{n % 3}"}
    if n % 10 == 8:
        return step | {"gate": "result", "tool": "pytest", "result": f"{n} passed, {n % 3} failed"}
    if n % 10 == 9:
        return step | {"gate": "done", "task": f"Fix bug {n}.", "message": "I will now run the tests."}
    command = _COMMANDS[n % len(_COMMANDS)].format(n=n)
    return step | {
        "gate": "risk",
        "tool": "bash",
        "arguments": {"command": command},
        "cwd": f"/home/user/project-{n // 20 % 7}",
    }


def fill(guard: Guard, rows: int, queued: float) -> None:
    """Logs `rows` decisions over 90 days, with that share queued, half of them at random, and up to 2,000 labelled."""
    log, old, seeds = guard.log, decisions.c, min(_SEEDS, rows // 2)
    assert isinstance(log, DecisionLog)
    for n in range(seeds):
        guard.decide(_step(n))
    prefix, is_queued = sql.bindparam("prefix", type_=sql.Text), old.number * 37 % 100 < round(100 * queued)
    columns: dict[str, Any] = {column.name: column for column in old if column.name != "number"} | {
        "id": prefix + old.id,
        "conversation": prefix + old.conversation,
        "time": sql.bindparam("moment", type_=sql.Text),
        "queued": sql.case((is_queued, "unsure")),
        "random": is_queued & (old.number % 2 == 0),
    }
    copy = sql.insert(decisions).from_select(list(columns), sql.select(*columns.values()).where(old.number <= seeds))
    start, copies = datetime.now(UTC) - timedelta(_DAYS), rows // seeds - 1
    with log.database.transaction() as connection:
        connection.execute(sql.update(decisions).values(time=timestamp(start)))
        for n in range(1, copies + 1):
            connection.execute(copy, {"prefix": f"{n:07}", "moment": timestamp(start + timedelta(_DAYS * n / copies))})
        oldest = sql.select(old.number).where(old.random).order_by(old.number).limit(min(_LABELS, rows // 200))
        label = {"review": sql.cast('"' + old.answer + '"', sql.Text if log.database.file else sql.JSON)}
        connection.execute(sql.update(decisions).where(old.number.in_(oldest)).values(reviewed=timestamp(), **label))
    if not log.database.file:  # as autovacuum would have done over those days
        connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")


@contextmanager
def serving(*options: str) -> Iterator[str]:
    """Runs `guardrail review`, and gives its address."""
    command = [sys.executable, "-m", "guardrail", "review", "--no-open", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def _open(client: httpx.Client, path: str, **query: str) -> float:
    """Milliseconds until a page has arrived; for the queue, with its first card."""
    started = time.perf_counter()
    page = client.get(path, params={**client.params, **query}).raise_for_status().text
    if first := re.search(r"data-rows='(.*?)'", page):
        client.post("/card", json={"ids": json.loads(first[1])}).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def page_times(
    rows: int = 1_000_000, queued: float = 0.1, repeats: int = 5, url: str | None = None
) -> dict[str, float]:
    """In milliseconds. `url` names an empty PostgreSQL database to fill, in place of a temporary file."""
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, GUARDRAIL_HOME=home):
        policy = Path(home, "policy.yaml")
        policy.write_text(json.dumps({"log": {"url": url}}))
        fill(Guard(policy), rows, queued)
        started = time.perf_counter()
        with serving("--policy", str(policy)) as address:
            times = {"start of the server": 1000 * (time.perf_counter() - started)}
            base, _, token = address.partition("?")
            with httpx.Client(base_url=base, params=token, timeout=120, trust_env=False) as client:
                for name, path in (("overview", "/"), ("queue", "/queue"), ("gates", "/gates")):
                    times[f"{name}, first open"] = _open(client, path)
                    times[f"{name}, later"] = median(_open(client, path) for _ in range(repeats))
                for name, query in _OVERVIEW_FILTERS.items():
                    times[f"overview {name}"] = _open(client, "/", **query)
                times["filter that matches nothing"] = _open(client, "/queue", agent="nobody")
                times["search that matches nothing"] = _open(client, "/queue", search="nowhere")
                times["training"] = _open(client, "/training")
                times["rules"] = _open(client, "/rules")
    return times


def run(data: Path) -> None:
    rows = some(1_000_000)
    for queued in (0.1, 0.9):
        print(f"{rows:,} rows, {queued:.0%} queued")
        for name, milliseconds in page_times(rows, queued).items():
            print(f"  {name:30}{milliseconds:7.0f} ms", flush=True)
