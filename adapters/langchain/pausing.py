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


class Checkpoints:
    """A resume runs the hook again. Were a verdict made afresh, and now an allow, a rejection would be lost."""

    def __init__(self) -> None:
        self._is_in_step = True

    def decide_once(self, step: Step, decide: Callable[[], Verdict]) -> Verdict:
        """Verdicts and answers come back by position, so once one is another step's, none can be trusted."""
        name = [step.gate, step.call_id]

        @task
        def guardrail_verdict() -> dict[str, Any]:
            return {"step": name, "verdict": decide().model_dump(mode="json")}

        if self._is_in_step and (saved := guardrail_verdict().result())["step"] == name:
            return Verdict.model_validate(saved["verdict"])
        self._is_in_step = False
        reason = "The policy's gates changed while the run was paused."
        return Verdict(gate=step.gate, action="deny", decided_by="fallback", reason=reason)


def pause_on_ask(guard: Guard, step: Step, verdict: Verdict) -> Ruling:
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
