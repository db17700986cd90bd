"""Narrowing the tools of one model call."""

from typing import Any, cast

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from guardrail.adapters.langchain.run import Run
from guardrail.steps import RouteStep, Tool


@tool
def show_all_tools() -> str:
    """Some tools are hidden. Call this to see them all, if none of those that you have fits the task."""
    return "All tools are now available."


class Catalogue:
    """Tools as the guard describes them. Building a schema is slow, so each is built once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[BaseTool, Tool]] = {}

    def describe(self, request: ModelRequest[Any]) -> list[Tool]:
        """A provider's own tools come as dicts. They are never hidden."""
        tools = {t.name: t for t in request.tools if isinstance(t, BaseTool) and t is not show_all_tools}
        for name, given in tools.items():
            if name not in self._known or self._known[name][0] is not given:
                self._known[name] = given, Tool.model_validate(convert_to_openai_tool(given)["function"])
        return [self._known[name][1] for name in tools]


class Routing:
    def __init__(self, run: Run, request: ModelRequest[Any], tools: list[Tool]) -> None:
        self._run, self._hidden = run, set[str]()
        self.request = request.override(tools=[t for t in request.tools if t is not show_all_tools])
        settings, transcript = run.guard.policy.route, run.transcript
        if not settings.enabled or len(tools) <= settings.offer_all_up_to:
            return
        in_use = transcript.tools_in_use + [
            t.name for t in tools if request.tool_choice and t.name in str(request.tool_choice)
        ]
        step = run.step("route", request=transcript.task, history=transcript.history, tools=tools, in_use=in_use)
        self._step, self._verdict = cast(RouteStep, step), run.decide(step)
        offered = self._verdict.offered or []
        self._hidden = {t.name for t in tools} - set(offered)
        if self._verdict.enforced and (self._hidden or show_all_tools.name in in_use):
            by_name = {t.name: t for t in request.tools if isinstance(t, BaseTool)}
            providers = [t for t in request.tools if not isinstance(t, BaseTool)]
            self.request = request.override(tools=[*providers, show_all_tools, *(by_name[name] for name in offered)])

    def note_misses(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """A hidden tool still runs when the model names it."""
        called = {call["name"] for m in response.result if isinstance(m, AIMessage) for call in m.tool_calls}
        if self._hidden and (called & self._hidden or show_all_tools.name in called):
            needed = None if show_all_tools.name in called else sorted(called & {t.name for t in self._step.tools})
            self._run.guard.record_miss(self._step, self._verdict, needed)
        return response
