"""OpenAI Agents SDK: a rule allows small refunds; a large one interrupts the run until a person answers."""

from pathlib import Path

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from guardrail.adapters.openai_agents import guard_agent


@function_tool
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    print(f"refunded {amount:g}")
    return "The refund was issued."


set_tracing_disabled(True)
model = ScriptedModel(
    [
        [function_call("refund", {"order": "A1", "amount": 20}, call_id="small")],
        [function_call("refund", {"order": "A2", "amount": 900}, call_id="large")],
        [assistant_message("Both orders have been refunded.")],
    ]
)
policy = Path(__file__).parents[1] / "refunds.yaml"
agent = guard_agent(Agent("support", model=model, tools=[refund]), policy, approver="interrupt")

result = Runner.run_sync(agent, "Refund orders A1 and A2.")
state = result.to_state()
for call in result.interruptions:
    print("paused:", call.name, call.arguments)
    state.approve(call)
Runner.run_sync(agent, state)
