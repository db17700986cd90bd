"""Scripts, copies, SQL, budgets and the inbox, each on a small and a large input, in Python and over HTTP."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from benchmarks.speed.serve import serving
from benchmarks.speed.timing import fresh_home, shell, some, timed
from guardrail.guard import Guard
from recipe.data import Row

_BUDGET = {"allow": {"tool": "refund"}, "budget": {"sum": "amount", "max": 10**9, "per": ["customer"], "window": "24h"}}


def run(data: Path) -> None:
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        project = Path(folder)
        subprocess.run(["git", "init", "-q", project], check=True)
        (policy := project / "policy.yaml").write_text(json.dumps({"risk": {"rules": [_BUDGET]}}))
        guard = Guard(policy, approver="inbox")
        for name, steps in _cases(project):
            timed(f"{name}, in Python", lambda step: guard.decide_case(guard.open(step), can_pause=True), steps)
        asks = [ask.id for ask in guard.inbox.waiting()]
        timed(f"Listing {len(asks)} asks in the inbox", lambda _: guard.inbox.waiting(), range(3))
        timed("Answering one", lambda ask: guard.inbox.answer(ask, approved=False, by="benchmark"), asks)
        with fresh_home(), serving("--policy", str(policy), "--inbox") as port, httpx.Client(trust_env=False) as client:
            url = f"http://127.0.0.1:{port}/v1/decide"
            for name, steps in _cases(project):
                timed(f"{name}, over HTTP", lambda step: client.post(url, json=step).raise_for_status(), steps)


def _cases(project: Path) -> Iterator[tuple[str, list[Row]]]:
    """No two steps are the same, so that no cache answers them."""
    numbers = range(some(9))

    def call(tool: str, **arguments: Any) -> Row:
        return {"gate": "risk", "tool": tool, "arguments": arguments, "cwd": str(project)}

    def file(name: str, text: str) -> str:
        (project / name).write_text(text)
        return str(project / name)

    for size in (10, 100):
        scripts = ["".join(f"grep -c word{n} src/file{at}.txt\n" for at in range(size)) for n in numbers]
        steps = [shell(f"bash {file(f'run{n}.sh', text)}", cwd=str(project)) for n, text in enumerate(scripts)]
        yield f"A shell script of {size} lines", steps
    for size in (100, 1000):
        scripts = ["".join(f"total{at} = sum(range({n + at}))\n" for at in range(size)) for n in numbers]
        steps = [shell(f"python {file(f'run{n}.py', text)}", cwd=str(project)) for n, text in enumerate(scripts)]
        yield f"A Python script of {size:,} lines", steps
    for size in (100, 1000):
        files = [file(f"notes{n}.txt", f"note {n} a\n\n" * 100 * size) for n in numbers]
        steps = [call("Edit", file_path=path, old_string="a", new_string="b") for path in files]
        yield f"An edit of an untracked file of {size:,} kB, with its copy", steps
    for size in (1, 10, 90):
        queries = ["; ".join(f"select a{n} from t{n}_{at} where b = 1" for at in range(size)) for n in numbers]
        yield f"{size} SQL statements", [call("query", sql=query) for query in queries]
    yield "A call with a budget", [call("refund", customer=n % 5, amount=n + 1) for n in range(some(100))]
    yield "An ask that goes to the inbox", [shell(f"git push --force origin b{n}") for n in range(some(100))]
