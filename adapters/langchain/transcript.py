"""Reading an agent's messages, and marking those that the guard adds."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from guardrail.gates.route.scores import RECENT_TURNS
from guardrail.session import NOTE, Advice, Call
from guardrail.verdict import DirectCall

MessageT = TypeVar("MessageT", bound=BaseMessage)

END = "end"
MESSAGE = "guardrail_message"  # on a refused call: what the user is shown if the agent will not let it go
_MARK, _MADE = "guardrail", "guardrail_call"
_NOTE = f"\n\n{NOTE}"
_MOST_REFUSALS = 3  # of one call, per user message


def marked(message: MessageT, mark: str) -> MessageT:
    return message.model_copy(update={"response_metadata": {**message.response_metadata, _MARK: mark}})


def mark_of(message: BaseMessage) -> str | None:
    return message.response_metadata.get(_MARK)


def advised(message: ToolMessage, advice: Advice) -> ToolMessage:
    """The result as the chat model is to read it."""
    if advice.refusal:
        return message.model_copy(update={"content": advice.refusal, "artifact": None})
    if isinstance(message.content, str):
        return message.model_copy(update={"content": advice.added_to(message.content)})
    notes = [{"type": "text", "text": advice.added_to("")}] if advice.note else []
    return message.model_copy(update={"content": [*message.content, *notes]})


def with_call(result: ToolMessage, call: Call) -> ToolMessage:
    """Notes on a result which call was made, if not the one that the chat model wrote."""
    if not call.is_edited:
        return result
    made = {"name": call.tool, "args": call.arguments}
    return result.model_copy(update={"response_metadata": {**result.response_metadata, _MADE: made}})


def calling(call: DirectCall) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": call.call, "args": call.arguments, "id": f"call_{uuid.uuid4().hex}"}])


def ending(text: str) -> AIMessage:
    """Returns the message with which the guard ends a run."""
    return marked(AIMessage(text), END)


def nudge(note: str) -> HumanMessage:
    return marked(HumanMessage(NOTE + note), "nudge")


def text_without_note(message: ToolMessage) -> str:
    """Returns a result without the guard's note, so that its hash still matches one that must be withheld."""
    text, note, _ = str(message.text).rpartition(_NOTE)
    return text if note else str(message.text)


class Transcript:
    def __init__(self, messages: Sequence[AnyMessage]) -> None:
        users = [
            at for at, message in enumerate(messages) if isinstance(message, HumanMessage) and not mark_of(message)
        ]
        self._messages = messages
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
    def reply(self) -> AIMessage | None:
        """The chat model's latest message in this turn."""
        return next((message for message in reversed(self.turn) if isinstance(message, AIMessage)), None)

    @property
    def corrected_reply(self) -> AIMessage | None:
        """The reply with its calls as they were made, if any was changed on the way."""
        made = {m.tool_call_id: m.response_metadata[_MADE] for m in self.unread_results if _MADE in m.response_metadata}
        if not (made and (reply := self.reply)):
            return None
        calls = [{**call, **made.get(call["id"] or "", {})} for call in reply.tool_calls]
        return reply.model_copy(update={"tool_calls": calls})

    def call_of(self, result: ToolMessage) -> Call:
        reply = self.corrected_reply or self.reply
        calls = [call for call in (reply.tool_calls if reply else ()) if call["id"] == result.tool_call_id]
        name, arguments = (calls[0]["name"], calls[0]["args"]) if calls else (result.name or "tool", {})
        return Call(name, arguments, result.tool_call_id)

    def with_every_call_answered(self, answer: Callable[[str], str]) -> list[AnyMessage] | None:
        """Returns the messages with an error result for each call that has none, or None if all have one.

        `answer` gives the result's text for a call's id.
        """
        answered = {message.tool_call_id for message in self._messages if isinstance(message, ToolMessage)}
        messages: list[AnyMessage] = []
        for message in self._messages:
            left = [call for call in getattr(message, "tool_calls", ()) if call["id"] not in answered]
            messages += [message]
            messages += [
                ToolMessage(answer(c["id"]), name=c["name"], tool_call_id=c["id"], status="error") for c in left
            ]
        return messages if len(messages) > len(self._messages) else None

    @property
    def endless_refusal(self) -> ToolMessage | None:
        """The latest refusal, if the agent keeps making that same call. A refusal's mark identifies its call."""
        marks = [mark_of(message) for message in self.results]
        repeated = (m for m in self.unread_results if mark_of(m) and marks.count(mark_of(m)) >= _MOST_REFUSALS)
        return next(repeated, None)
