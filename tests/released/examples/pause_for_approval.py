"""A rule allows small refunds; a large one pauses the graph until a person answers."""

from pathlib import Path
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls


@tool
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    print(f"refunded {amount:g}")
    return "The refund was issued."


model = ScriptedModel(
    replies=[
        calls(("refund", {"order": "A1", "amount": 20})),
        calls(("refund", {"order": "A2", "amount": 900})),
        "Both orders have been refunded.",
    ]
)
guardrail = GuardrailMiddleware(Path(__file__).with_name("refunds.yaml"), approver="interrupt")
agent = create_agent(model, [refund], middleware=[guardrail], checkpointer=InMemorySaver())
thread: RunnableConfig = {"configurable": {"thread_id": str(uuid4())}}

paused = agent.invoke({"messages": ["Refund orders A1 and A2."]}, thread)
print("paused:", paused["__interrupt__"][0].value["description"])
agent.invoke(Command(resume={"type": "approve"}), thread)
