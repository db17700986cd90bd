"""Narrowing the tools of one model call."""

from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from guardrail import session
from guardrail.adapters.langchain.hook import Hook
from guardrail.steps import Tool

show_all_tools = tool(session.show_all_tools)


def describe(given: BaseTool) -> Tool:
    return Tool.model_validate(convert_to_openai_tool(given)["function"])


class Catalogue:
    """Tools as the guard describes them. Building a schema is slow, so each is built once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[BaseTool, Tool]] = {}

    def describe(self, request: ModelRequest[Any]) -> list[Tool]:
        """A provider's own tools come as dicts. They are never hidden."""
        tools = {t.name: t for t in request.tools if isinstance(t, BaseTool) and t is not show_all_tools}
        for name, given in tools.items():
            if name not in self._known or self._known[name][0] is not given:
                self._known[name] = given, describe(given)
        return [self._known[name][1] for name in tools]


class Routing:
    def __init__(self, hook: Hook, request: ModelRequest[Any], tools: list[Tool]) -> None:
        self.request = request.override(tools=[t for t in request.tools if t is not show_all_tools])
        chosen = [t.name for t in tools if request.tool_choice and t.name in str(request.tool_choice)]
        in_use = hook.transcript.tools_in_use + chosen
        self._offer = offer = hook.session.before_model(tools, history=hook.transcript.history, in_use=in_use)
        if offer and offer.verdict.enforced and (offer.hidden or show_all_tools.name in in_use):
            by_name = {t.name: t for t in request.tools if isinstance(t, BaseTool)}
            providers = [t for t in request.tools if not isinstance(t, BaseTool)]
            offered = [by_name[name] for name in offer.verdict.offered or ()]
            self.request = request.override(tools=[*providers, show_all_tools, *offered])

    def note_misses(self, response: ModelResponse[Any]) -> None:
        """A hidden tool still runs when the model names it."""
        if self._offer:
            replies = [message for message in response.result if isinstance(message, AIMessage)]
            self._offer.note_calls({call["name"] for reply in replies for call in reply.tool_calls})
