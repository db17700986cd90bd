"""A hand-written loop with every gate. `chat` stands for any provider's API."""

import json
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from guardrail import Guard
from guardrail.session import FETCH_TOOLS, SHOW_ALL_TOOLS, Offer, Session, show_all_tools, withheld

Message = dict[str, Any]
Chat = Callable[[list[Message], list[Message]], Message]  # the messages, and the definitions of the tools to offer
Tools = dict[str, Callable[..., str]]


def run_agent(guard: Guard, chat: Chat, tools: Tools, task: str, conversation: str) -> str:
    session = Session(guard, conversation=conversation, task=task)
    if (verdict := session.on_request()) and verdict.stops:
        return guard.policy.message_for(verdict)
    messages: list[Message] = [{"role": "user", "content": task}]
    catalogue = {name: {"name": name, "description": tool.__doc__} for name, tool in tools.items()}
    for _ in range(20):
        offer = session.before_model(list(catalogue.values()))
        ways_out = [tool.model_dump() for tool in offer.ways_out] if offer else []
        reply = chat(messages, ways_out + [catalogue[name] for name in (offer.shown if offer else tools)])
        messages.append(reply)
        if calls := reply.get("tool_calls"):
            if offer:
                offer.note_calls([call["name"] for call in calls])
            messages += [
                {"role": "tool", "id": call["id"], "content": run_tool(session, offer, tools, call)} for call in calls
            ]
        elif (verdict := session.before_stop(reply["content"])) and not verdict.call:
            messages.append({"role": "user", "content": session.send_back(verdict)})
        else:
            return str(reply["content"])
    return "I ran out of steps."


def run_tool(session: Session, offer: Offer | None, tools: Tools, call: Message) -> str:
    name = call["name"]
    if offer and name == FETCH_TOOLS:
        return offer.fetch(call["arguments"])
    if name not in tools:
        return show_all_tools() if name == SHOW_ALL_TOOLS else f"There is no tool {name}."
    admission = session.before_call(name, call["arguments"], call["id"], description=tools[name].__doc__)
    if admission.verdict.stops:
        return admission.verdict.refusal
    admission.record_run()
    result = tools[name](**json.loads(call["arguments"]))
    if (verdict := session.after_call(name, call["arguments"], result, call["id"])) and verdict.stops:
        return withheld("this result", verdict)
    return f"{result}\n\n{verdict.reason}" if verdict and verdict.action == "mark_failed" else result


if __name__ == "__main__":

    def bash(command: str) -> str:
        """Run a shell command."""
        return f"ran: {command}"  # a stand-in that runs nothing

    commands = ["pytest -q", "git reset --hard HEAD~3"]

    def scripted(messages: list[Message], offered: list[Message]) -> Message:
        if messages[-1]["role"] == "tool":
            print(messages[-1]["content"])
        if not commands:
            return {"role": "assistant", "content": "The tests pass. May I discard the last three commits?"}
        call = {"id": uuid4().hex, "name": "bash", "arguments": json.dumps({"command": commands.pop(0)})}
        return {"role": "assistant", "tool_calls": [call]}

    print(run_agent(Guard(), scripted, {"bash": bash}, "Run the tests, and tidy up.", conversation=uuid4().hex))
