"""Times each interface, log included, beside Laya in the same run."""

import argparse
import asyncio
import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median, quantiles
from typing import Any, TypeVar

from langchain.agents import create_agent
from langchain_core.tools import tool

from benchmarks.laya_model import load_laya
from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls
from guardrail.files import read_tools
from guardrail.guard import Guard
from guardrail.risk.effects import QUESTION
from recipe.data import Row, read_rows

T = TypeVar("T")

TEAM = {
    "type": "choice",
    "instructions": "Which team should handle this support ticket?",
    "criteria": {
        "billing": "payments, invoices, refunds, plans, prices",
        "technical": "bugs, crashes, errors, things not working",
        "account": "login, password, profile, users, account settings",
    },
}


def milliseconds(work: Callable[[T], object], given: T) -> float:
    started = time.perf_counter()
    work(given)
    return 1000 * (time.perf_counter() - started)


def summarised(name: str, times: list[float]) -> float:
    """Prints a row of the table, and returns the median."""
    slow = quantiles(times, n=20, method="inclusive")[-1]
    print(f"| {name} | {len(times)} | {median(times):.2f} | {slow:.2f} |", flush=True)
    return median(times)


def timed(name: str, work: Callable[[T], object], inputs: Iterable[T]) -> float:
    return summarised(name, [milliseconds(work, given) for given in inputs])


def loaded_guard() -> Guard:
    """Its models are loaded, and its caches are empty."""
    guard = Guard("default", approver="interrupt")
    _ = guard.models.for_gate("risk"), guard.models.for_gate("done")
    return guard


def shell(command: str, **fields: Any) -> Row:
    return {"gate": "risk", "tool": "bash", "arguments": {"command": command}, **fields}


def time_risk(data: Path, steps: list[Row]) -> dict[str, float]:
    ours = {"a replay": timed("`decide`, real commands, caches empty at the start", loaded_guard().decide, steps)}
    fresh = []
    for step in steps[::8]:
        guard = Guard("default", approver="interrupt")
        gc.collect()  # frees the last guard's model
        guard.decide(shell(":"))
        fresh.append(milliseconds(guard.decide, step))
    ours["no cache"] = summarised("`decide`, a new guard for each command", fresh)
    here = [shell(s["arguments"]["command"].replace(s["cwd"], os.getcwd()), conversation=s["group"]) for s in steps]
    timed("`decide`, in a project on this machine", loaded_guard().decide, here)
    guard = loaded_guard()
    with asyncio.Runner() as runner:
        timed("`adecide`", lambda step: runner.run(guard.adecide(step)), steps)
    timed("`decide`, other tools", guard.decide, read_rows(data / "risk/test-tools.jsonl.gz"))
    harmless = [step["arguments"]["command"] for step in steps if "\n" not in step["arguments"]["command"]]
    for lines in (10, 100):
        scripts = [shell("\n".join(harmless[at : at + lines])) for at in range(0, len(harmless) - lines, lines)]
        timed(f"`decide`, {lines} commands in one call", loaded_guard().decide, scripts)
    return ours


def time_other_gates(data: Path) -> None:
    requests = [row["request"] for row in read_rows(data / "route/test-metatool.jsonl.gz")[:300]]
    tools = [tool.model_dump() for tool in read_tools(data / "route/test-livemcpbench.tools.json")]
    guards = {count: loaded_guard() for count in (5, 200)}
    times: dict[int, list[float]] = {count: [] for count in guards}
    for request in ["warm up", *requests]:  # in turns, so that both meet the same noise
        for count, guard in guards.items():
            times[count].append(
                milliseconds(guard.decide, {"gate": "route", "request": request, "tools": tools[:count]})
            )
    for count in guards:
        summarised(f"`route` among {count} tools, warm", times[count][1:])
    for gate in ("result", "done"):
        timed(f"`{gate}`", guard.decide, read_rows(data / f"{gate}/test.jsonl.gz")[::5])
    timed("`ask`, one question", lambda request: guard.ask(request, {"team": TEAM}), requests)


def time_middleware(steps: list[Row]) -> None:
    @tool
    def bash(command: str) -> str:
        """Run a shell command."""
        return f"ok, {len(command)} lines"

    guarded = [GuardrailMiddleware("default", approver=lambda request: True)]
    for name, middleware in (("without the guard", []), ("with `GuardrailMiddleware`", guarded)):
        replies = [reply for step in steps for reply in (calls(("bash", step["arguments"])), "That is done.")]
        agent = create_agent(ScriptedModel(replies=replies), [bash], middleware=middleware)
        requests: list[Any] = [{"messages": ["Have a look."]}] * len(steps)
        timed(f"An agent run of one tool call, {name}", agent.invoke, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    steps = [{**row, "conversation": row["group"]} for row in read_rows(data / "risk/test-agents.jsonl.gz")]
    tickets = [row["state"] for row in read_rows(data / "questions/test-tickets.jsonl.gz")]
    laya = load_laya()
    print(
        f"Laya reads {laya.predict({'body': tickets[0]}, {'team': TEAM})['usage']['input_tokens']} tokens of a ticket"
    )
    print("| What | Calls | Median, ms | 95th percentile, ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as os.environ["GUARDRAIL_HOME"]:
        ours = time_risk(data, steps)
        on_tickets = timed("Laya, a short ticket", lambda text: laya.predict({"body": text}, {"team": TEAM}), tickets)
        commands, question = [step["arguments"]["command"] for step in steps[::28]], {"risk": QUESTION.model_dump()}
        on_commands = timed("Laya, the same commands", lambda command: laya.predict(command, question), commands)
        time_other_gates(data)
        time_middleware(steps[:200])
        check = [sys.executable, "-m", "guardrail", "check", "pytest -q"]
        timed("`guardrail check`, whole process", lambda _: subprocess.run(check, capture_output=True), range(9))
    for name, ms in ours.items():
        print(f"With {name}: {on_commands / ms:.0f} times faster on commands, {on_tickets / ms:.0f} against tickets")


if __name__ == "__main__":
    main()
