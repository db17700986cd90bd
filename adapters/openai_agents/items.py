"""Reading the items of a conversation, which are dicts in the format of OpenAI's Responses API."""

from collections.abc import Sequence
from typing import Any

from guardrail.gates.route.scores import RECENT_TURNS


def text_of(content: Any) -> str:
    """Returns the text of a message or a tool's output, which may be a list of parts."""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or () if "text" in part)


def request_in(items: Sequence[Any]) -> str:
    return next((text_of(item.get("content")) for item in reversed(items) if item.get("role") == "user"), "")


def is_new_turn(items: Sequence[Any]) -> bool:
    spoken = [item for item in items if item.get("role") not in ("system", "developer")]
    return bool(spoken) and spoken[-1].get("role") == "user"


def earlier_turns(items: Sequence[Any]) -> list[str]:
    last = max((at for at, item in enumerate(items) if item.get("role") == "user"), default=0)
    spoken = [text_of(item.get("content")) for item in items[:last] if item.get("role") in ("user", "assistant")]
    return spoken[-RECENT_TURNS:]


def tools_called(items: Sequence[Any]) -> list[str]:
    return [item["name"] for item in items if item.get("type") == "function_call"]


def outputs_of(tool: str, items: Sequence[Any]) -> list[str]:
    ids = {item.get("call_id") for item in items if item.get("name") == tool}
    return [text_of(item["output"]) for item in items if "output" in item and item.get("call_id") in ids]


def answered_calls(items: Sequence[Any]) -> dict[str, str]:
    """The id of each call that has an output, with its tool where the items name it."""
    names = {item.get("call_id"): item["name"] for item in items if "name" in item}
    ids = [item["call_id"] for item in items if "call_id" in item and item.get("type", "").endswith("_output")]
    return {call_id: names.get(call_id, "") for call_id in ids}
