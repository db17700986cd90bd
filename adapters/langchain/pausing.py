"""Asking a person by pausing the graph, in the format of LangChain's per-call approvals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langgraph.func import task
from langgraph.types import interrupt

from guardrail.guard import Guard
from guardrail.steps import RiskStep, Step
from guardrail.verdict import Verdict


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    edit: dict[str, Any] | None = None  # the call that the person wants run instead: {name, args}


def decide_once(decide: Callable[[], Verdict]) -> Verdict:
    """A resume runs the hook again. Were the verdict made afresh, and now an allow, a rejection would be lost."""

    @task
    def guardrail_verdict() -> dict[str, Any]:
        return decide().model_dump(mode="json")

    return Verdict.model_validate(guardrail_verdict().result())


def decide_or_pause(guard: Guard, step: Step, decide: Callable[[], Verdict]) -> Ruling:
    verdict = decide_once(decide)
    if not (verdict.stops and verdict.action == "ask"):
        return Ruling(verdict)
    name, arguments = (
        (step.tool, step.arguments) if isinstance(step, RiskStep) else (step.gate, step.model_dump(include={"state"}))
    )
    request = {"tool_call_id": step.call_id, "name": name, "args": arguments, "description": verdict.reason}
    reply = _one_decision(interrupt({"type": "tool_approval", **request}))
    match reply:
        case {"type": "approve"}:
            return Ruling(guard.settle(step, verdict, approved=True))
        case {"type": "edit", "edited_action": {"args": dict()} as edit} if isinstance(step, RiskStep):
            return Ruling(verdict, {"name": edit.get("name", name), "args": edit["args"]})
        case {"type": "reject" | "respond"}:
            verdict = guard.settle(step, verdict, approved=False)
            return Ruling(
                verdict.but(reason=f"{verdict.reason} They said: {reply['message']}")
                if reply.get("message")
                else verdict
            )
    return Ruling(
        verdict.but(reason=f"{verdict.reason} The reply to the pause was not approve, reject or a risk edit.")
    )


def _one_decision(reply: Any) -> Any:
    match reply:
        case {"decisions": [decision]}:
            return decision
        case bool():
            return {"type": "approve" if reply else "reject"}
        case str():
            return {"type": reply}
    return reply
