"""Each gate through Python, sync and async, and through the command line."""

import asyncio
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed.timing import GUARDRAIL, TEAM, loaded_guard, some, steps_by_gate, timed
from recipe.data import Row, read_rows


def run(data: Path) -> None:
    stream = read_rows(data / "questions/stream-banking77.jsonl.gz")
    intents = {"type": "choice", "criteria": dict.fromkeys(sorted({row["label"] for row in stream}))}
    gates = steps_by_gate(data, some(200))
    gates["team"] = [{"gate": "team", "state": row["state"]} for row in stream[-some(50) :]]
    with tempfile.TemporaryDirectory() as scratch, asyncio.Runner() as runner:
        policy = Path(scratch, "policy.yaml")
        policy.write_text(json.dumps({"gates": {"team": {"question": TEAM}, "intent": {"question": intents}}}))

        def command(name: str, *arguments: object, rows: list[Row], times: int = 1) -> None:
            line = [*GUARDRAIL, *map(str, arguments), "--policy", str(policy)]
            call = partial(subprocess.run, input="\n".join(map(json.dumps, rows)), capture_output=True, text=True)
            timed(f"{name}, whole process", lambda _: call(line, check=True), range(times))

        for gate, steps in gates.items():
            timed(f"`{gate}`, `decide`", loaded_guard(policy).decide, steps)
            adecide = loaded_guard(policy).adecide
            timed(f"`{gate}`, `adecide`", lambda step: runner.run(adecide(step)), steps)  # noqa: B023
            command(f"`{gate}`, `guardrail decide` on {len(steps)} steps", "decide", "-", rows=steps)
        guard = loaded_guard()
        for step in gates["result"]:  # the result gate reads the call too, which a loop has just had judged
            guard.risk(step["tool"], step["arguments"])
        timed("`result`, `decide`, after the call's own decision", guard.decide, gates["result"])
        timed("`risk`, tools that are not shells", guard.decide, read_rows(data / "risk/test-tools.jsonl.gz"))
        timed("`ask`, one question", lambda step: guard.ask(step["state"], {"team": TEAM}), gates["team"])
        command("`guardrail check`", "check", "pytest -q", rows=[], times=some(5))
        for count in (200, most := max(some(2000), 300)):
            training = ("train", "-", "--gate", "intent", "--out", Path(scratch, str(count)))
            command(f"`guardrail train`, {count:,} labels", *training, rows=stream[:count])
        policy.write_text(json.dumps({"model": str(most), "gates": {"intent": {"question": intents}}}))
        trained = partial(loaded_guard(policy).custom, "intent")
        states = [step["state"] for step in gates["team"]]
        timed(f"A gate with 77 answers and a head of {most:,} labels", trained, states)
