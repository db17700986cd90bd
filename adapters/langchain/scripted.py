"""A chat model that replays a script, for the demo, the examples and tests of your own agents."""

import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import InstanceOf


def calls(*requests: tuple[str, dict[str, Any]]) -> AIMessage:
    """A reply that calls tools, each given by its name and arguments."""
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": uuid.uuid4().hex} for name, args in requests])


def answers(answer: str) -> AIMessage:
    """A judge's reply."""
    return calls(("Answer", {"answer": answer}))


class ScriptedModel(BaseChatModel):
    """Gives its replies in order, and keeps what it was sent. It acts as a judge only with `judges=True`."""

    replies: list[str | InstanceOf[AIMessage]]
    judges: bool = False
    prompts: list[list[BaseMessage]] = []  # noqa: RUF012 (pydantic copies defaults)
    offers: list[list[str]] = []  # noqa: RUF012

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "ScriptedModel":
        schemas = [convert_to_openai_tool(tool) for tool in tools]
        names = [schema["function"]["name"] if "function" in schema else schema["type"] for schema in schemas]
        if names == ["Answer"] and not self.judges:
            raise NotImplementedError("this scripted model is no judge")
        self.offers.append(names)
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        self.prompts.append(messages)
        reply = self.replies.pop(0)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)])
