"""Asking a person by pausing the graph, in the format of LangChain's per-call approvals."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.func import task
from langgraph.types import interrupt

from guardrail.escalation.person import Answer
from guardrail.session import Admission
from guardrail.verdict import DirectCall


def checkpointed(name: str, work: Callable[[], Any]) -> Any:
    """A future for work that is done once. The checkpoint gives its result to every resume."""
    as_task: Any = task(name=name)
    return as_task(work)()


def has_checkpointer(config: RunnableConfig) -> bool:
    """Whether the graph has a checkpointer, without which it could never be resumed after a pause."""
    return config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER) is not None


class GraphPause:
    def once(self, name: str, work: Callable[[], Any]) -> Any:
        return checkpointed(name, lambda: work()).result()

    def ask(self, admission: Admission) -> Answer | DirectCall | None:
        call, step = admission.call, admission.steps[0]
        if call:
            subject = {"tool_call_id": call.id, "name": call.tool, "args": call.arguments}
        else:
            subject = {"tool_call_id": step.call_id, "name": admission.verdict.gate}
            subject["args"] = step.model_dump(include={"state"})
        match _one_decision(interrupt({"type": "tool_approval", **subject, "description": admission.question})):
            case bool(approved):
                return Answer(approved)
            case {"type": "approve"}:
                return Answer(approved=True)
            case {"type": "reject" | "respond"} as reply:
                return Answer(approved=False, note=str(reply.get("message") or "") or None)
            case {"type": "edit", "edited_action": {"args": dict(arguments)} as edit} if call:
                return DirectCall(call=str(edit.get("name", call.tool)), arguments=arguments)
        return None


def _one_decision(reply: Any) -> Any:
    match reply:
        case {"decisions": [decision]}:
            return decision
    return reply
