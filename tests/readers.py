"""What the reader of a page is taken to have already: files, logged calls, and the names that its Python uses."""

import json
from pathlib import Path

from labels import tickets

from guardrail import Guard

REFUND = {"order": "A2", "amount": 900}
REPLY = "Order A2 has been refunded."


def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return "The refund was issued."


def langchain_agent():
    from langchain.agents import create_agent

    from guardrail.adapters.langchain.scripted import ScriptedModel, calls

    model = ScriptedModel(replies=[calls(("refund", REFUND)), REPLY])
    return {"create_agent": create_agent, "model": model, "tools": [refund]}


def openai_agent():
    from agents import function_tool, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    set_tracing_disabled(True)
    model = ScriptedModel([[function_call("refund", REFUND, call_id="1")], [assistant_message(REPLY)]])
    return {"model": model, "tools": [function_tool(refund)]}


def pydantic_agent():
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    replies = [ToolCallPart("refund", REFUND), TextPart(REPLY)]
    return {"model": FunctionModel(lambda messages, info: ModelResponse([replies.pop(0)])), "tools": [refund]}


def many_definitions():
    things = "invoices orders customers parcels flights hotels recipes videos".split()
    names = [f"{verb}_{thing}" for thing in things for verb in ("count", "create", "delete")]
    return {"definitions": {name: {"name": name, "description": name.replace("_", " ")} for name in names}}


def tools_file():
    Path("tools.json").write_text(json.dumps([{"name": "refund", "description": refund.__doc__}]))


def logged_ask():
    command = 'gh pr create --base main --title "Fix the login" --body "See the ticket."'
    assert Guard().risk("bash", {"command": command}, cwd=str(Path.cwd())).stops


def spoilt_files():
    Path("data").mkdir()
    for file in (Path("notes.md"), Path("data/rows.csv")):
        file.write_text("old\n")
        edit = {"file_path": str(file), "old_string": "old", "new_string": "new"}
        assert not Guard().risk("Edit", edit, cwd=str(Path.cwd())).stops
    Path("notes.md").write_text("new\n")
    Path("data/rows.csv").unlink()


def labelled_tickets():
    """The answers are too many for the joint model, which would take seconds over the rows."""
    criteria = dict.fromkeys("amber teal violet red green blue black white grey".split())
    for name in ("guardrail.yaml", "next.yaml"):
        Path(name).write_text(json.dumps({"gates": {"queue": {"question": {"type": "choice", "criteria": criteria}}}}))
    rows = tickets()[::2]
    Path("tickets.csv").write_text("text,label\n" + "".join(f"{row['state']},{row['label']}\n" for row in rows))

    class Judge:
        name = "judge"

        def ask(self, question, evidence, timeout):
            return row["label"]

    guard = Guard(judge=Judge())
    for row in rows:
        guard.custom("queue", row["state"])


GIVEN = {
    "README.md": langchain_agent,
    "approvals.md": langchain_agent,
    "business-rules.md": tools_file,
    "fewer-interruptions.md": logged_ask,
    "langchain.md": langchain_agent,
    "log.md": logged_ask,
    "openai-agents.md": openai_agent,
    "own-loop.md": many_definitions,
    "pydantic-ai.md": pydantic_agent,
    "restore.md": spoilt_files,
    "training.md": labelled_tickets,
}
