"""Narrowing an agent's tools. The SDK ends the run if the model calls a tool that it was not offered."""

from typing import Any

from agents import Agent, FunctionTool, ModelResponse, RunContextWrapper, Tool, function_tool

from guardrail import steps
from guardrail._util.text import name_in_words
from guardrail._util.threads import off_loop
from guardrail.adapters.openai_agents.items import earlier_turns, outputs_of, tools_called
from guardrail.adapters.openai_agents.run import AgentTurn
from guardrail.session.offer import FETCH_TOOLS, Offer, fetch_tool, show_all_tools

_show_all_tools = function_tool(show_all_tools)


def describe(tools: list[Tool]) -> list[steps.Tool]:
    functions = {tool.name: tool for tool in tools if isinstance(tool, FunctionTool)}
    return [
        steps.Tool(name=t.name, description=t.description, parameters=t.params_json_schema) for t in functions.values()
    ]


def narrow(
    turn: AgentTurn, agent: Agent[Any], ctx: RunContextWrapper[Any], tools: list[Tool]
) -> tuple[list[Tool], list[Tool]]:
    """Returns the two tools that fetch, and the agent's tools to show.

    Once they have been offered, the two stay, since the model may call them again.
    """
    policy = turn.guard.policy
    # If any tool's result can end the run, a fetch could end it too, so nothing is hidden.
    goes_on = agent.tool_use_behavior == "run_llm_again" or isinstance(agent.tool_use_behavior, dict)
    offer = _offer(turn, agent, ctx, tools) if goes_on else None
    if not (goes_on and policy.mode == "enforce" and policy.route.narrows(len(tools))):
        return [], tools
    hidden, places = (offer.hidden, {name: at for at, name in enumerate(offer.shown)}) if offer else (set(), {})
    shown = sorted((tool for tool in tools if tool.name not in hidden), key=lambda tool: places.get(tool.name, -1))
    return [_fetch_tool(offer), _show_all_tools], shown


def note_misses(turn: AgentTurn, agent: Agent[Any], response: ModelResponse) -> None:
    if offer := turn.memory.offers.get((agent.name, turn.request)):
        offer.note_calls([item.name for item in response.output if item.type == "function_call"])


def _offer(turn: AgentTurn, agent: Agent[Any], ctx: RunContextWrapper[Any], tools: list[Tool]) -> Offer | None:
    """Returns the turn's offer, which keeps every tool whose name the model could know."""
    offers, key = turn.memory.offers, (agent.name, turn.request)
    if turn.memory.is_resumed or not turn.request:  # a paused call's tool must be there
        return None
    if key not in offers:
        hideable = describe([tool for tool in tools if not getattr(tool, "defer_loading", False)])
        fetched = outputs_of(FETCH_TOOLS, ctx.turn_input)
        named = f"{agent.instructions} {agent.model_settings.tool_choice} {turn.request} {fetched}"
        in_use = tools_called(ctx.turn_input) + [tool.name for tool in hideable if tool.name in named]
        offers[key] = turn.session.before_model(hideable, history=earlier_turns(ctx.turn_input), in_use=in_use)
    return offers[key]


def _fetch_tool(offer: Offer | None) -> FunctionTool:
    """Builds the fetch tool. It lists names in plain words, so that the model does not try to call hidden tools."""

    async def fetch(_: object, arguments: str) -> str:
        return await off_loop(lambda: offer.fetch(arguments)) if offer else show_all_tools()

    tool = fetch_tool(", ".join(name_in_words(tool.name) for tool in offer.step.tools) if offer else "your tools")
    return FunctionTool(tool.name, tool.description or "", tool.parameters or {}, fetch, strict_json_schema=False)
