"""One agent run in each framework, with and without the guard: a request, one real command, its result and a stop."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import agents
import pydantic_ai
from agents import testing
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.speed.timing import milliseconds, real_commands, some, summarised
from guardrail.adapters.langchain import GuardedToolNode, GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls
from guardrail.adapters.openai_agents import guard_agent
from guardrail.adapters.pydantic_ai import Guardrail

Calls = list[dict[str, Any]]

_REQUEST, _REPLY = "Have a look.", "Done. All {} tests pass."
_GUARD: dict[str, Any] = {"approver": lambda request: True, "judge": ScriptedModel(replies=[])}  # it never answers


def bash(command: str) -> str:
    """Run a shell command."""
    return f"ok, {len(command)} lines, {sum(command.encode())} bytes"  # nothing is run


def _langchain(arguments: Calls, guarded: bool) -> Callable[[int], object]:
    replies = [reply for at, each in enumerate(arguments) for reply in (calls(("bash", each)), _REPLY.format(at))]
    middleware = [GuardrailMiddleware(**_GUARD)] * guarded
    agent: Any = create_agent(ScriptedModel(replies=replies), [tool(bash)], middleware=middleware)
    return lambda _: agent.invoke({"messages": [_REQUEST]})


def _tool_node(arguments: Calls, guarded: bool) -> Callable[[int], object]:
    node = GuardedToolNode([tool(bash)], **_GUARD) if guarded else ToolNode([tool(bash)])
    graph: Any = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    return lambda at: graph.invoke({"messages": [_REQUEST, calls(("bash", arguments[at]))]})


def _openai_agents(arguments: Calls, guarded: bool) -> Callable[[int], object]:
    agents.set_tracing_disabled(True)
    replies: list[Any] = []
    for at, each in enumerate(arguments):
        replies += [
            [testing.function_call("bash", each, call_id=str(at))],
            [testing.assistant_message(_REPLY.format(at))],
        ]
    agent = agents.Agent[Any]("coder", model=testing.ScriptedModel(replies), tools=[agents.function_tool(bash)])
    agent, loop = guard_agent(agent, **_GUARD) if guarded else agent, asyncio.Runner()
    return lambda _: loop.run(agents.Runner.run(agent, _REQUEST))


def _pydantic_ai(arguments: Calls, guarded: bool) -> Callable[[int], object]:
    parts = (
        part for at, each in enumerate(arguments) for part in (ToolCallPart("bash", each), TextPart(_REPLY.format(at)))
    )
    model = FunctionModel(lambda messages, info: ModelResponse([next(parts)]))
    agent, loop = pydantic_ai.Agent(model, tools=[bash], capabilities=[Guardrail(**_GUARD)] * guarded), asyncio.Runner()
    return lambda _: loop.run(agent.run(_REQUEST))


def run(data: Path) -> None:
    arguments = [{"command": step["arguments"]["command"]} for step in real_commands(data)[: some(200)]]
    hosts = {
        "LangChain": _langchain,
        "ToolNode": _tool_node,
        "OpenAI Agents": _openai_agents,
        "Pydantic AI": _pydantic_ai,
    }
    for name, build in hosts.items():
        both = build(arguments, False), build(arguments, True)  # they take turns, so that both meet the same noise
        plain, guarded = zip(*([milliseconds(each, at) for each in both] for at in range(len(arguments))), strict=True)
        without = summarised(f"{name}, without the guard", list(plain))
        print(f"The guard adds {summarised(f'{name}, with the guard', list(guarded)) - without:.1f} ms")
