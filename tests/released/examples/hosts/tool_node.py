"""LangGraph: of two parallel refunds, the large one pauses the graph. Each runs once."""

from pathlib import Path
from uuid import uuid4

from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command

from guardrail.adapters.langchain import GuardedToolNode
from guardrail.adapters.langchain.scripted import ScriptedModel, calls


@tool
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"refunded {amount:g}"


refunds = calls(("refund", {"order": "A1", "amount": 20}), ("refund", {"order": "A2", "amount": 900}))
model = ScriptedModel(replies=[refunds, "Both orders have been refunded."])

builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", GuardedToolNode([refund], Path(__file__).parents[1] / "refunds.yaml", approver="interrupt"))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
graph, thread = builder.compile(InMemorySaver()), {"configurable": {"thread_id": str(uuid4())}}

paused = graph.invoke({"messages": ["Refund orders A1 and A2."]}, thread)
print("paused:", paused["__interrupt__"][0].value["description"])
for message in graph.invoke(Command(resume={"type": "approve"}), thread)["messages"][2:]:
    print(message.text)
