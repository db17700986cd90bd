"""The guard, as one hook of one run sees it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.config import get_config

from guardrail.adapters.hosting import setting
from guardrail.adapters.langchain.pausing import Checkpoints, Ruling, pause_on_ask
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
        self.can_pause, self._checkpoints = True, Checkpoints()
        self.caller = _caller.get()
        if self.caller:
            self.conversation = self.caller.conversation
        self.users_task: str = self.caller.users_task if self.caller else self.transcript.task
        shared["agent"] = shared.get("agent") or config.get("metadata", {}).get("lc_agent_name")
        super().__init__(guard, judge=judge, conversation=self.conversation, task=self.transcript.task, **shared)

    def decide_or_pause(self, step: Step) -> Ruling:
        if not self.can_pause or self.guard.approver != "interrupt":
            return Ruling(self.decide(step))
        return pause_on_ask(self.guard, step, self._checkpoints.decide_once(step, lambda: self.decide(step)))

    def decide_edited(self, step: Step) -> Verdict:
        """A person wrote this call, which answers an ask but lifts no deny."""
        return self._checkpoints.decide_once(step, lambda: self.guard.settle(step, self.decide(step), approved=True))

    def own_gates_or_pause(self, when: Moment, state: Any, call_id: str | None = None) -> Verdict | None:
        return self.own_gates(when, state, call_id, lambda step: self.decide_or_pause(step).verdict)

    def calling_a_tool(self) -> AbstractContextManager[None]:
        """An agent that the tool starts belongs to this conversation, and works on this user's message."""
        return setting(_caller, self)
