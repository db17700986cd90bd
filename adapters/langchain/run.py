"""The guard, as one hook of one run sees it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.config import get_config
from pydantic import BaseModel

from guardrail.adapters.langchain.pausing import Ruling, decide_or_pause
from guardrail.adapters.langchain.transcript import Transcript
from guardrail.guard import Guard
from guardrail.policy.schema import Moment
from guardrail.steps import Step, parse_step
from guardrail.verdict import Verdict


class Run:
    """Fills in what all steps of a run share, and decides them."""

    def __init__(self, guard: Guard, judge: BaseChatModel | None, state: Mapping[str, Any], **shared: Any) -> None:
        config = get_config()
        thread = config.get("configurable", {}).get("thread_id")
        self.guard, self._judge = guard, judge
        self.transcript = Transcript(state["messages"])
        self.conversation: str | None = state.get("guardrail_run") if thread is None else str(thread)
        shared["agent"] = shared.get("agent") or config.get("metadata", {}).get("lc_agent_name")
        self._shared = {**shared, "conversation": self.conversation, "task": self.transcript.task}

    def step(self, gate: str, **fields: Any) -> Step:
        return parse_step({**self._shared, "gate": gate, **fields})

    def decide(self, step: Step) -> Verdict:
        return self.guard.decide(step, judge=self._judge)

    def decide_or_pause(self, step: Step) -> Ruling:
        return decide_or_pause(self.guard, step, lambda: self.decide(step))

    def own_gates(self, when: Moment, state: Any, call_id: str | None = None) -> Iterator[Verdict]:
        """The verdicts of the policy's own gates that stop the step or call a tool."""
        for name, gate in self.guard.policy.gates.items():
            if gate.when == when:
                verdict = self.decide_or_pause(self.step(name, state=state, call_id=call_id)).verdict
                if verdict.stops or (verdict.enforced and verdict.call):
                    yield verdict


def context_values(context: Any) -> dict[str, Any] | None:
    """The run's `context`, for rules."""
    if dataclasses.is_dataclass(context):
        return {field.name: getattr(context, field.name) for field in dataclasses.fields(context)}
    return dict(context) if isinstance(context, Mapping | BaseModel) else None
