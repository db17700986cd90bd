import asyncio

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from guardrail.adapters.pydantic_ai import Guardrail
from hosts import Driver, guard_for
from hosts.scenes import TASK


def function_model(reply):
    """`reply(messages, info)` returns a list of parts, which can be streamed too."""

    async def stream(messages, info):
        for at, part in enumerate(reply(messages, info)):
            if isinstance(part, TextPart):
                yield part.content
            else:
                yield {at: DeltaToolCall(part.tool_name, part.args_as_json_str(), tool_call_id=part.tool_call_id)}

    return FunctionModel(lambda messages, info: ModelResponse(reply(messages, info)), stream_function=stream)


class PydanticAI(Driver):
    """Saves the messages as JSON between runs."""

    saved = b"[]"

    def start(self, policy):
        self.agent = Agent(
            function_model(self.reply),
            tools=[self.bash],
            output_type=[str, DeferredToolRequests],
            capabilities=[Guardrail(guard_for(policy))],
        )

    def send(self):
        self.go(user_prompt=TASK)

    def answer(self, answers):
        self.go(deferred_tool_results=DeferredToolResults(approvals={id: answers[c] for c, id in self.waiting.items()}))

    def change_waiting_call(self, old, new):
        self.saved, self.waiting = self.saved.replace(old.encode(), new.encode()), {new: self.waiting[old]}

    def reply(self, messages, info):
        if info.output_tools:
            raise NotImplementedError("this scripted model is no judge")
        self.told |= {p.tool_call_id: p.content for m in messages for p in m.parts if isinstance(p, ToolReturnPart)}
        if isinstance(move := self.next_move(), str):
            return [TextPart(move)]
        return [ToolCallPart("bash", {"command": move[id]}, id) for id in move]

    def go(self, **given):
        output, self.saved = asyncio.run(
            self.run(message_history=ModelMessagesTypeAdapter.validate_json(self.saved), **given)
        )
        self.waiting = {call.args_as_dict()["command"]: call.tool_call_id for call in getattr(output, "approvals", ())}

    async def run(self, **given):
        result = await self.agent.run(**given)
        return result.output, result.all_messages_json()


class StreamedPydanticAI(PydanticAI):
    sees_replies = False

    async def run(self, **given):
        async with self.agent.run_stream(**given) as result:
            output = await result.get_output()
        return output, result.all_messages_json()
