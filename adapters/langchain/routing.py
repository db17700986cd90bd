"""Narrowing the tools of one model call."""

from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from guardrail.adapters.langchain.hook import Hook
from guardrail.session.offer import FETCH_TOOLS, show_all_tools
from guardrail.steps import Tool

_FETCHED = "guardrail_fetched"  # in a reply's metadata: the answer to each of its fetches, by call id


def _not_fetched() -> str:
    return "Nothing was fetched. Try again, or call `show_all_tools`."


ways_out = [
    StructuredTool.from_function(_not_fetched, name=FETCH_TOOLS, description="Defined anew for each model call."),
    StructuredTool.from_function(show_all_tools),
]


def is_way_out(given: object) -> bool:
    return any(given is tool for tool in ways_out)


def answer_to_fetch(request: ToolCallRequest) -> ToolMessage | None:
    """Finds the answer to a fetch. It was worked out in the model call, which alone knows all the tools."""
    call_id = request.tool_call["id"]
    for message in reversed(request.state["messages"]):
        if text := message.response_metadata.get(_FETCHED, {}).get(call_id):
            return ToolMessage(text, tool_call_id=call_id, name=FETCH_TOOLS)
    return None


def describe(given: BaseTool) -> Tool:
    return Tool.model_validate(convert_to_openai_tool(given)["function"])


class Catalogue:
    """Tools as the guard describes them. Building a schema is slow, so each is built once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[BaseTool, Tool]] = {}

    def describe(self, request: ModelRequest[Any]) -> list[Tool]:
        """Describes the tools that may be hidden. A provider's own tools, which come as dicts, never are."""
        tools = {t.name: t for t in request.tools if isinstance(t, BaseTool) and not is_way_out(t)}
        for name, given in tools.items():
            if name not in self._known or self._known[name][0] is not given:
                self._known[name] = given, describe(given)
        return [self._known[name][1] for name in tools]


class Routing:
    def __init__(self, hook: Hook, request: ModelRequest[Any], tools: list[Tool]) -> None:
        self.request = request.override(tools=[t for t in request.tools if not is_way_out(t)])
        chosen = [t.name for t in tools if request.tool_choice and t.name in str(request.tool_choice)]
        in_use = hook.transcript.tools_in_use + chosen
        self._offer = offer = hook.session.before_model(tools, history=hook.transcript.history, in_use=in_use)
        if offer and (definitions := offer.ways_out):
            by_name = {t.name: t for t in request.tools if isinstance(t, BaseTool)}
            providers = [t for t in request.tools if not isinstance(t, BaseTool)]
            own = [
                tool.model_copy(update={"description": definition.description, "args_schema": definition.parameters})
                for tool, definition in zip(ways_out, definitions, strict=True)
            ]
            self.request = request.override(tools=[*providers, *own, *(by_name[name] for name in offer.shown)])

    def note_misses(self, response: ModelResponse[Any]) -> None:
        """Logs the reply's calls to hidden tools, which still run, and works out the answers to its fetches."""
        if self._offer:
            replies = [message for message in response.result if isinstance(message, AIMessage)]
            self._offer.note_calls({call["name"] for reply in replies for call in reply.tool_calls})
            for reply in replies:
                for call in reply.tool_calls:
                    if call["name"] == FETCH_TOOLS:
                        reply.response_metadata.setdefault(_FETCHED, {})[call["id"]] = self._offer.fetch(call["args"])
