"""The guard, as one hook of one run sees it."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.config import get_config
from pydantic import BaseModel

from guardrail.adapters.langchain.pausing import Ruling, decide_or_pause
from guardrail.adapters.langchain.transcript import Transcript
from guardrail.guard import Guard
from guardrail.policy.schema import Moment
from guardrail.session import Session
from guardrail.steps import Step
from guardrail.verdict import Verdict

_caller: ContextVar["Run | None"] = ContextVar("guardrail_caller", default=None)


class Run(Session):
    def __init__(self, guard: Guard, judge: BaseChatModel | None, state: Mapping[str, Any], **shared: Any) -> None:
        config = get_config()
        thread = config.get("configurable", {}).get("thread_id")
        self.transcript = Transcript(state["messages"])
        self.conversation: str | None = state.get("guardrail_run") if thread is None else str(thread)
        self.caller = _caller.get()
        if self.caller:
            self.conversation = self.caller.conversation
        self.users_task: str = self.caller.users_task if self.caller else self.transcript.task
        shared["agent"] = shared.get("agent") or config.get("metadata", {}).get("lc_agent_name")
        super().__init__(guard, judge=judge, conversation=self.conversation, task=self.transcript.task, **shared)

    def decide_or_pause(self, step: Step) -> Ruling:
        return decide_or_pause(self.guard, step, lambda: self.decide(step))

    def own_gates_or_pause(self, when: Moment, state: Any, call_id: str | None = None) -> Verdict | None:
        return self.own_gates(when, state, call_id, lambda step: self.decide_or_pause(step).verdict)

    @contextmanager
    def calling_a_tool(self) -> Iterator[None]:
        """An agent that the tool starts belongs to this conversation, and works on this user's message."""
        token = _caller.set(self)
        try:
            yield
        finally:
            _caller.reset(token)


def context_values(context: Any) -> dict[str, Any] | None:
    """The run's `context`, for rules."""
    if dataclasses.is_dataclass(context):
        return {field.name: getattr(context, field.name) for field in dataclasses.fields(context)}
    return dict(context) if isinstance(context, Mapping | BaseModel) else None
