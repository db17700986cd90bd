"""The prose model as a LangChain decision model."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.decisions import BaseDecisionModel, ClassifierResponse, Question, State
from langchain_core.messages import BaseMessage
from pydantic import Field, InstanceOf

from guardrail.guard import Guard


class GuardrailDecisionModel(BaseDecisionModel):
    """Answers `Choice`, `Score` and `Noul` questions on this machine."""

    model: str = "guardrail"
    guard: InstanceOf[Guard] = Field(default_factory=lambda: Guard(log=False), exclude=True)

    @property
    def _provider(self) -> str:
        return "guardrail"

    def _classify(self, state: State, questions: dict[str, Question]) -> ClassifierResponse:
        return ClassifierResponse.model_validate(self.guard.ask(_plain(state), questions))


def _plain(state: Any) -> Any:
    if isinstance(state, BaseMessage):
        calls = [{"name": call["name"], "args": call["args"]} for call in getattr(state, "tool_calls", ())]
        return {"text": state.text, "tool_calls": calls} if calls else str(state.text)
    if isinstance(state, Mapping):
        return {key: _plain(value) for key, value in state.items()}
    return [_plain(item) for item in state] if isinstance(state, Sequence) and not isinstance(state, str) else state
