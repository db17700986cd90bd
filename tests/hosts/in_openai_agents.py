import asyncio
import json

from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from guardrail.adapters.openai_agents import guard_agent
from hosts import Driver, guard_for
from hosts.scenes import TASK

set_tracing_disabled(True)


class OpenAIAgents(Driver):
    """Saves a paused run as JSON, and names no conversation."""

    def start(self, policy):
        model = ScriptedModel([ModelStep.respond(self.reply)] * 20)
        self.agent = guard_agent(Agent("coder", model=model, tools=[function_tool(self.bash)]), guard_for(policy))

    def send(self):
        asyncio.run(self.go(TASK))

    def answer(self, answers):
        async def resume():
            state = await RunState.from_string(self.agent, self.saved)
            for item in state.get_interruptions():
                (state.approve if answers[json.loads(item.arguments)["command"]] else state.reject)(item)
            await self.go(state)

        asyncio.run(resume())

    def change_waiting_call(self, old, new):
        self.saved = self.saved.replace(old, new)

    def reply(self, call):
        if call.output_schema:
            raise NotImplementedError("this scripted model is no judge")
        self.told |= {item["call_id"]: item["output"] for item in call.input if "output" in item}
        if isinstance(move := self.next_move(), str):
            return [assistant_message(move)]
        return [function_call("bash", {"command": move[id]}, call_id=id) for id in move]

    async def go(self, given):
        result = await self.run(given)
        self.waiting = {json.loads(item.arguments)["command"]: item for item in result.interruptions}
        self.saved = result.to_state().to_string() if self.waiting else None

    async def run(self, given):
        return await Runner.run(self.agent, given)


class StreamedOpenAIAgents(OpenAIAgents):
    async def run(self, given):
        result = Runner.run_streamed(self.agent, given)
        async for _ in result.stream_events():
            pass
        return result
