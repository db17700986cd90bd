"""Pydantic AI: a rule allows small refunds; a large one ends the run with a request for a person's approval."""

from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from guardrail.adapters.pydantic_ai import Guardrail


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    print(f"refunded {amount:g}")
    return "The refund was issued."


replies = [
    ToolCallPart("refund", {"order": "A1", "amount": 20}),
    ToolCallPart("refund", {"order": "A2", "amount": 900}),
    TextPart("Both orders have been refunded."),
]
model = FunctionModel(lambda messages, info: ModelResponse([replies.pop(0)]))
guardrail = Guardrail(Path(__file__).parents[1] / "refunds.yaml", approver="interrupt")
agent = Agent(model, tools=[refund], output_type=[str, DeferredToolRequests], capabilities=[guardrail])

paused = agent.run_sync("Refund orders A1 and A2.")
for call in paused.output.approvals:
    print("paused:", paused.output.metadata[call.tool_call_id]["reason"])
answers = paused.output.build_results(approvals={call.tool_call_id: True for call in paused.output.approvals})
agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=answers)
