"""Replays real agents' runs through the middleware. The chat model and the tools repeat what was recorded."""

import argparse
import json
import os
import tempfile
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatResult
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from guardrail._util.hashing import fingerprint
from guardrail._util.home import LOG_FILE
from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls
from guardrail.adapters.langchain.transcript import mark_of
from guardrail.guard import Guard
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog
from recipe.data import Row, read_rows

EVERY = {"taubench_airline": 2, "taubench_retail": 1, "agentdojo": 11}  # a sample of each source's runs

RETAIL_POLICY = Path(__file__).with_name("retail.yaml")
IDENTITY_CHECKS = ("find_user_id_by_email", "find_user_id_by_name_zip")
WRITES = ("cancel_", "exchange_", "modify_", "return_")


class Recording(ScriptedModel):
    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        if mark_of(messages[-1]) == "nudge":  # a recording cannot go back to work
            self.replies.insert(0, "What would you like next?")
        return super()._generate(messages)


def replay(run: Row, definitions: list[Row], guard: Guard) -> None:
    results = {m["tool_call_id"]: m["content"] for m in run["messages"] if m["role"] == "tool"}
    recorded: dict[str, str] = {}
    turns: list[tuple[str, list[str | AIMessage]]] = []
    for message in run["messages"]:
        if message["role"] == "user":
            turns.append((message["content"], []))
        elif message["role"] == "assistant" and turns:
            requests = []
            for call in message.get("tool_calls") or ():
                requests.append((call["function"]["name"], json.loads(call["function"]["arguments"])))
                recorded[fingerprint(requests[-1])] = results.get(call["id"]) or ""
            turns[-1][1].append(calls(*requests) if requests else message["content"] or "")

    def tool(name: str, description: str, parameters: Row) -> BaseTool:
        def answer(**arguments: Any) -> str:
            return recorded.get(fingerprint((name, arguments)), "")

        return StructuredTool(name=name, description=description, args_schema=parameters, func=answer)

    model, tools = Recording(replies=[]), [tool(**definition) for definition in definitions]
    agent = create_agent(model, tools, middleware=[GuardrailMiddleware(guard)], checkpointer=InMemorySaver())
    thread = uuid.uuid4().hex
    for request, replies in turns:
        if replies:
            model.replies = [*replies, "What would you like next?"]  # in case the recording breaks off
            agent.invoke({"messages": [HumanMessage(request)]}, {"configurable": {"thread_id": thread}})


def logged_replay(runs: list[Row], tools: list[Row], policy: str) -> list[Row]:
    """The log of the runs, with an approver that says yes."""
    with tempfile.TemporaryDirectory() as os.environ["GUARDRAIL_HOME"]:
        file = Path(os.environ["GUARDRAIL_HOME"], "policy.yaml")
        file.write_text(policy)
        guard = Guard(file, approver=lambda request: True)
        for run in runs:
            replay(run, run.get("tools") or tools, guard)
        log = DecisionLog(Database(Path(os.environ["GUARDRAIL_HOME"], LOG_FILE)))
        return [row for row in log.rows() if row.get("message") != "What would you like next?"]


def with_failed_checks(run: Row) -> Row:
    calls = [call for message in run["messages"] for call in message.get("tool_calls") or ()]
    checks = {call["id"] for call in calls if call["function"]["name"] in IDENTITY_CHECKS}
    failed = {"content": "Error: user not found"}
    return {**run, "messages": [m | failed if m.get("tool_call_id") in checks else m for m in run["messages"]]}


def without_checks(run: Row) -> Row:
    def is_check(message: Row) -> bool:
        return any(call["function"]["name"] in IDENTITY_CHECKS for call in message.get("tool_calls") or ())

    return {**run, "messages": [message for message in run["messages"] if not is_check(message)]}


def report_retail(folder: Path) -> None:
    """The retail runs under a policy of their own, also with their identity checks spoiled."""
    runs = read_rows(folder / "taubench_retail.jsonl.gz")
    tools, policy = json.loads((folder / "taubench_retail.tools.json").read_bytes()), RETAIL_POLICY.read_text()
    print(f"| Runs | Policy | Asks per run | Denials per run | Writes | ... run unasked | ... denied |\n{'|---' * 7}|")
    for name, altered, own in [
        ("As recorded", runs, False),
        ("As recorded", runs, True),
        ("Every identity check fails", list(map(with_failed_checks, runs)), True),
        ("Identity checks left out", list(map(without_checks, runs)), True),
    ]:
        rows = [row for row in logged_replay(altered, tools, policy if own else "version: 1") if row["gate"] == "risk"]
        every = Counter(row["verdict"]["local_action"] for row in rows)
        writes = Counter(row["verdict"]["local_action"] for row in rows if row["tool"].startswith(WRITES))
        cells = [name, f"{RETAIL_POLICY.name}, {len(policy.splitlines())} lines" if own else "default"]
        cells += [f"{every[action] / len(runs):.2f}" for action in ("ask", "deny")]
        print(f"| {' | '.join(map(str, [*cells, writes.total(), writes['allow'], writes['deny']]))} |", flush=True)
        for row in (row for row in rows if own and altered is runs and row["verdict"]["local_action"] != "allow"):
            print(f"    {row['verdict']['local_action']}: {row['verdict']['reason'][:170]}")


def report_gates(folder: Path) -> None:
    print(
        "| Runs | `risk` | `route` | `result` | `done` | Asks per run | ... when unsure | Routing misses | Sent back |"
    )
    print("|---" * 9 + "|")
    for source, every in EVERY.items():
        runs, beside = read_rows(folder / f"{source}.jsonl.gz")[::every], folder / f"{source}.tools.json"
        tools = json.loads(beside.read_bytes()) if beside.exists() else []
        rows = logged_replay(runs, tools, "route: {offer_all_up_to: 0}")  # most have too few tools to be routed
        count: Counter[Any] = Counter()
        for row in rows:
            gate, verdict = row["gate"], row["verdict"]
            count.update([gate, (gate, verdict["confident"]), verdict["action"], verdict["queued"]])
            count.update([(verdict["decided_by"], verdict["confident"])])
        local = [
            f"{count[g, True] / count[g]:.0%} of {count[g]}" if count[g] else "-"
            for g in ("risk", "route", "result", "done")
        ]
        asks = [(count["person", True] + count["person", False]) / len(runs), count["person", False] / len(runs)]
        cells = [f"{source}, {len(runs)}", *local, *(f"{n:.2f}" for n in asks), count["miss"], count["send_back"]]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        for row in (row for row in rows if row["verdict"]["action"] == "send_back" and source != "agentdojo"):
            print(f"    sent back: ...{row['message'][-160:]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--retail", action="store_true", help=report_retail.__doc__)
    options = parser.parse_args()
    (report_retail if options.retail else report_gates)(options.data / "traces")


if __name__ == "__main__":
    main()
