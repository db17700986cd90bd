"""An agent with many tools in each host that routes. Each runs `moves`, a list of calls, one per model call."""

import asyncio
import json
import runpy
import uuid
from contextlib import AsyncExitStack

import agents
import pydantic_ai
from agents.testing import ModelStep, assistant_message, function_call
from agents.testing import ScriptedModel as AgentsModel
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from mcp import Client
from pydantic_ai.messages import TextPart, ToolCallPart, ToolReturnPart

from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls
from guardrail.adapters.openai_agents import guard_agent
from guardrail.adapters.pydantic_ai import Guardrail
from hosts.in_mcp import proxied
from hosts.in_pydantic_ai import function_model
from hosts.scenes import EXAMPLES, FINISHED, JOBS

REQUEST = "What is the weather like in Oslo?"


class Run:
    def __init__(self, guard, *moves):
        self.guard, self._moves = guard, list(moves)
        self.offers = []  # for each model call, the definitions as JSON, by name and in order
        self.told, self.ran = [], []
        self.tools = [self._tool(name, description) for name, description in JOBS.items()]

    def next_move(self, definitions, results):
        self.offers.append({name: json.dumps(definition) for name, definition in definitions})
        self.told = results
        return self._moves.pop(0) if self._moves else None

    def _tool(self, name, description):
        def tool() -> str:
            self.ran.append(name)
            return "Here it is."

        tool.__name__, tool.__doc__ = name, description
        return tool


def langchain(run, invoke=lambda agent, given: agent.invoke(given)):
    class Model(ScriptedModel):
        def bind_tools(self, tools, **options):
            vars(run)["bound"] = [(tool.name, convert_to_openai_tool(tool)) for tool in tools]
            return self

        def _generate(self, messages, *args, **kwargs):
            move = run.next_move(run.bound, [message.text for message in messages if message.type == "tool"])
            self.replies.append(calls(move) if move else FINISHED)
            return super()._generate(messages)

    tools = [StructuredTool.from_function(tool) for tool in run.tools]
    invoke(create_agent(Model(replies=[]), tools, middleware=[GuardrailMiddleware(run.guard)]), {"messages": [REQUEST]})


def async_langchain(run):
    langchain(run, lambda agent, given: asyncio.run(agent.ainvoke(given)))


def openai_agents(run):
    def reply(call):
        definitions = [(tool.name, [tool.description, tool.params_json_schema]) for tool in call.tools]
        move = run.next_move(definitions, [item["output"] for item in call.input if "output" in item])
        return [function_call(*move, call_id=uuid.uuid4().hex) if move else assistant_message(FINISHED)]

    model, tools = AgentsModel([ModelStep.respond(reply)] * 9), [agents.function_tool(tool) for tool in run.tools]
    agent = guard_agent(agents.Agent("helper", model=model, tools=tools), run.guard)
    asyncio.run(agents.Runner.run(agent, REQUEST, run_config=agents.RunConfig(tracing_disabled=True)))


def pydantic(run):
    def reply(messages, info):
        definitions = [(tool.name, [tool.description, tool.parameters_json_schema]) for tool in info.function_tools]
        results = [part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
        return [ToolCallPart(*move) if (move := run.next_move(definitions, results)) else TextPart(FINISHED)]

    agent = pydantic_ai.Agent(function_model(reply), tools=run.tools, capabilities=[Guardrail(run.guard)])
    asyncio.run(agent.run(REQUEST))


def own_loop(run, conversation="t"):
    def chat(messages, definitions):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if not (move := run.next_move([(tool["name"], tool) for tool in definitions], results)):
            return {"role": "assistant", "content": FINISHED}
        call = {"id": uuid.uuid4().hex, "name": move[0], "arguments": json.dumps(move[1])}
        return {"role": "assistant", "tool_calls": [call]}

    run_agent = runpy.run_path(str(EXAMPLES / "own_loop.py"))["run_agent"]
    run_agent(run.guard, chat, {tool.__name__: tool for tool in run.tools}, REQUEST, conversation)


def own_loop_without_a_conversation(run):
    own_loop(run, None)


def mcp(run, mode="auto"):
    """Like a real client, it lists the tools again only when it is told that they have changed."""

    async def talk():
        changed = asyncio.Event()

        async def notice(message):
            if getattr(message, "method", "") == "notifications/tools/list_changed":
                changed.set()

        async with AsyncExitStack() as stack:
            transport = proxied(run.guard, run.tools, route=True)
            client = await stack.enter_async_context(Client(transport, mode=mode, message_handler=notice))
            assert client.server_capabilities.tools.list_changed
            if mode != "legacy":
                await stack.enter_async_context(client.listen(tools_list_changed=True))
            tools, results = (await client.list_tools()).tools, []
            while move := run.next_move([(tool.name, tool.model_dump(mode="json")) for tool in tools], results):
                results = [*results, (await client.call_tool(*move)).content[0].text]
                await client.list_prompts()  # what was sent before its reply has now arrived
                if changed.is_set():
                    changed.clear()
                    tools = (await client.list_tools()).tools

    asyncio.run(talk())


def legacy_mcp(run):
    mcp(run, "legacy")


SEE_THE_REQUEST = [langchain, async_langchain, openai_agents, pydantic, own_loop, own_loop_without_a_conversation]
HOSTS = [*SEE_THE_REQUEST, mcp, legacy_mcp]
