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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data / "traces"
    print(
        "| Runs | `risk` | `route` | `result` | `done` | Asks per run | ... when unsure | Routing misses | Sent back |"
    )
    print("|---" * 9 + "|")
    for source, every in EVERY.items():
        runs, beside = read_rows(folder / f"{source}.jsonl.gz")[::every], folder / f"{source}.tools.json"
        with tempfile.TemporaryDirectory() as os.environ["GUARDRAIL_HOME"]:
            policy = Path(os.environ["GUARDRAIL_HOME"], "policy.yaml")
            policy.write_text("route: {offer_all_up_to: 0}")  # most of these agents have too few tools to be routed
            guard = Guard(policy, approver=lambda request: True)
            for run in runs:
                replay(run, run.get("tools") or json.loads(beside.read_bytes()), guard)
            log = DecisionLog(Database(Path(os.environ["GUARDRAIL_HOME"], LOG_FILE)))
            rows = [row for row in log.rows() if row.get("message") != "What would you like next?"]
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


if __name__ == "__main__":
    main()
