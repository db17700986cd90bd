"""Reading a run's messages, and marking those that the guard adds."""

from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextContent,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from guardrail.gates.route.scores import RECENT_TURNS
from guardrail.session import NOTE

_MARK = "guardrail"


def note(text: str) -> TextContent:
    """Returns a note for the chat model, marked so that it is never taken for a message from the user."""
    return TextContent(NOTE + text, metadata=_MARK)


def prompt_text(content: str | Sequence[UserContent]) -> str:
    items = [content] if isinstance(content, str) else content
    texts = [item.content if isinstance(item, TextContent) else item for item in items]
    return "\n".join(text for text in texts if isinstance(text, str))


def result_text(result: Any) -> str:
    """Returns a result as the chat model reads it, with the content that a `ToolReturn` sends beside its value."""
    if isinstance(result, ToolReturn):
        return "\n".join(filter(None, [result_text(result.return_value), prompt_text(result.content or "")]))
    return ToolReturnPart("tool", result).model_response_str()


def users_message(message: ModelMessage) -> str | None:
    """Returns what the user wrote in a message, if anything. A prompt beside a tool's result is the tool's."""
    if any(isinstance(part, ToolReturnPart) for part in message.parts):
        return None
    prompts = [part.content for part in message.parts if isinstance(part, UserPromptPart)]
    own = [content for content in prompts if not any(getattr(item, "metadata", None) == _MARK for item in content[:1])]
    return prompt_text(own[-1]) if own else None


class Transcript:
    def __init__(self, messages: Sequence[ModelMessage]) -> None:
        self._messages = messages
        self._users = [at for at, message in enumerate(messages) if users_message(message) is not None]

    @property
    def task(self) -> str:
        return (users_message(self._messages[self._users[-1]]) or "") if self._users else ""

    @property
    def is_new_turn(self) -> bool:
        return bool(self._users) and not any(isinstance(m, ModelResponse) for m in self._messages[self._users[-1] :])

    @property
    def history(self) -> list[str]:
        earlier = self._messages[: self._users[-1]] if self._users else []
        spoken = [m.text if isinstance(m, ModelResponse) else users_message(m) for m in earlier]
        return [text for text in spoken if text][-RECENT_TURNS:]

    @property
    def tools_in_use(self) -> list[str]:
        two_turns = self._messages[self._users[-2:][0] :] if self._users else self._messages
        return [part.tool_name for message in two_turns for part in message.parts if isinstance(part, ToolCallPart)]

    @property
    def denied(self) -> set[str]:
        """The calls that a person has said no to since the chat model last replied."""
        start = max((at for at, m in enumerate(self._messages) if isinstance(m, ModelResponse)), default=0)
        results = [part for m in self._messages[start:] for part in m.parts if isinstance(part, ToolReturnPart)]
        return {result.tool_call_id for result in results if result.outcome == "denied"}

    def is_edited(self, call: ToolCallPart) -> bool:
        """Whether the call has other arguments than the chat model gave it, as after `override_args`."""
        parts = (part for message in reversed(self._messages) for part in message.parts)
        written = next((p for p in parts if isinstance(p, ToolCallPart) and p.tool_call_id == call.tool_call_id), call)
        return written.args != call.args
