"""Reading an agent's messages, and marking those that the guard adds."""

from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from guardrail import session
from guardrail.adapters.hosting import NOTE, RECENT_TURNS
from guardrail.verdict import Verdict

MessageT = TypeVar("MessageT", bound=BaseMessage)

_MARK = "guardrail"
_NOTE = f"\n\n{NOTE}"
_MOST_REFUSALS = 3  # of one call, per user message


def marked(message: MessageT, mark: str) -> MessageT:
    return message.model_copy(update={"response_metadata": {**message.response_metadata, _MARK: mark}})


def mark_of(message: BaseMessage) -> str | None:
    return message.response_metadata.get(_MARK)


def with_note(message: ToolMessage, note: str) -> ToolMessage:
    note = _NOTE + note
    content = (
        message.content + note
        if isinstance(message.content, str)
        else [*message.content, {"type": "text", "text": note}]
    )
    return message.model_copy(update={"content": content})


def withheld(message: ToolMessage, verdict: Verdict) -> ToolMessage:
    return message.model_copy(update={"content": session.withheld("this result", verdict), "artifact": None})


def text_without_note(message: ToolMessage) -> str:
    """The result as its gate saw it, by which the guard knows one that it must withhold."""
    text, note, _ = str(message.text).rpartition(_NOTE)
    return text if note else str(message.text)


class Transcript:
    def __init__(self, messages: Sequence[AnyMessage]) -> None:
        users = [
            at for at, message in enumerate(messages) if isinstance(message, HumanMessage) and not mark_of(message)
        ]
        self._earlier = messages[: users[-1]] if users else []
        self._two_turns = messages[users[-2:][0] :] if users else messages
        self.turn = messages[users[-1] + 1 :] if users else messages  # all that follows the user's last message
        self.task = str(messages[users[-1]].text) if users else ""
        self.request_id = messages[users[-1]].id if users else None

    @property
    def is_new_turn(self) -> bool:
        return not any(isinstance(message, AIMessage | ToolMessage) for message in self.turn)

    @property
    def history(self) -> list[str | dict[str, Any]]:
        spoken = [m for m in self._earlier if isinstance(m, HumanMessage | AIMessage) and m.text and not mark_of(m)]
        return [str(message.text) for message in spoken[-RECENT_TURNS:]]

    @property
    def tools_in_use(self) -> list[str]:
        return [call["name"] for m in self._two_turns if isinstance(m, AIMessage) for call in m.tool_calls]

    @property
    def results(self) -> list[ToolMessage]:
        return [message for message in self.turn if isinstance(message, ToolMessage)]

    @property
    def unread_results(self) -> list[ToolMessage]:
        """The results that the chat model has yet to see."""
        last_reply = max((at for at, message in enumerate(self.turn) if isinstance(message, AIMessage)), default=-1)
        return [message for message in self.turn[last_reply + 1 :] if isinstance(message, ToolMessage)]

    @property
    def endless_refusal(self) -> ToolMessage | None:
        """The latest refusal, if the agent keeps making that same call. A refusal's mark identifies its call."""
        marks = [mark_of(message) for message in self.results]
        repeated = (m for m in self.unread_results if mark_of(m) and marks.count(mark_of(m)) >= _MOST_REFUSALS)
        return next(repeated, None)
