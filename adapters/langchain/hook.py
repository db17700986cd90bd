"""What one hook of one run sees."""

from collections.abc import Callable, Mapping
from typing import Any

from langgraph.config import get_config

from guardrail.adapters.hosting import caller
from guardrail.adapters.langchain.pausing import GraphPause, has_checkpointer
from guardrail.adapters.langchain.transcript import Transcript
from guardrail.guard import Guard
from guardrail.policy.schema import Moment
from guardrail.session import Advice, Session


class Hook:
    """The sessions for one hook of the middleware.

    An ask in `session` pauses the graph. `unpaused` never does, and is for moments at which a resume would run a tool
    again.
    """

    def __init__(self, guard: Guard, state: Mapping[str, Any], **options: Any) -> None:
        config = get_config()
        thread = config.get("configurable", {}).get("thread_id")
        self.guard, self.transcript = guard, Transcript(state["messages"])
        options |= {
            "conversation": state.get("guardrail_run") if thread is None else str(thread),
            "task": self.transcript.task,
            "agent": options.get("agent") or config.get("metadata", {}).get("lc_agent_name"),
            "caller": caller.get(),
            "makes_calls": True,
        }
        self.pauses = guard.may_pause and (guard.approver == "interrupt" or has_checkpointer(config))
        self.session = Session(guard, pause=GraphPause() if self.pauses else None, **options)
        self.unpaused = Session(guard, **options)

    def may_pause(self, when: Moment) -> bool:
        return self.pauses and bool(self.session.own_gates(when))

    def review_once(self, when: Moment, review: Callable[[], Advice]) -> Advice:
        """Runs a review, and checkpoints its advice so that it is not repeated when a later pause reruns the hook."""
        if not self.may_pause(when):
            return review()
        return Advice.model_validate(GraphPause().once(f"guardrail_{when}", lambda: review().model_dump(mode="json")))
