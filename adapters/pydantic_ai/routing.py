"""Narrowing the tools of each model request of a run."""

from dataclasses import replace
from typing import Any

from pydantic_ai import FunctionToolset, RunContext, Tool
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from guardrail import steps
from guardrail.adapters.pydantic_ai.transcript import Transcript
from guardrail.session import Offer, Session
from guardrail.session.offer import FETCH_TOOLS, WAYS_OUT, show_all_tools


def describe(tool: ToolDefinition) -> steps.Tool:
    return steps.Tool(name=tool.name, description=tool.description, parameters=tool.parameters_json_schema)


def ways_out(toolset_id: str) -> FunctionToolset[Any]:
    """The two tools that fetch hidden ones. The capability defines the first for each request, and answers it."""
    fetch = Tool[Any].from_schema(lambda **_: show_all_tools(), FETCH_TOOLS, None, {"type": "object"})
    return FunctionToolset([fetch, show_all_tools], id=toolset_id)


class Routing:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.offer: Offer | None = None

    def narrow(self, ctx: RunContext[Any], request: ModelRequestParameters, choice: object) -> ModelRequestParameters:
        """Hides tools from this request only, so a hidden tool still runs when the model names it."""
        tools, transcript = {tool.name: tool for tool in request.function_tools}, Transcript(ctx.messages)
        own = {name: tools.pop(name) for name in WAYS_OUT if name in tools}
        hideable = [describe(tool) for tool in tools.values() if not (tool.defer_loading or tool.tool_kind)]
        in_use = transcript.tools_in_use + [name for name in tools if choice and name in str(choice)]
        self.offer = offer = self._session.before_model(hideable, history=transcript.history, in_use=in_use)
        if not (len(own) == len(WAYS_OUT) and offer and (definitions := offer.ways_out)):
            return replace(request, function_tools=list(tools.values()))
        defined = [
            replace(own[tool.name], description=tool.description, parameters_json_schema=tool.parameters or {})
            for tool in definitions
        ]
        shown, hidden = [tools.pop(name) for name in offer.shown], offer.hidden
        others = [tool for name, tool in tools.items() if name not in hidden]
        return replace(request, function_tools=[*others, *defined, *shown])

    def note_misses(self, response: ModelResponse) -> None:
        if self.offer:
            self.offer.note_calls({call.tool_name for call in response.tool_calls})
