"""A ticket router. Clear tickets are filed without any chat model; the rest go to the judge, here scripted."""

from pathlib import Path

from langchain.agents import create_agent
from langchain_core.tools import tool

from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, answers


@tool(return_direct=True)
def open_ticket(team: str, text: str) -> str:
    """File a ticket with a team."""
    return f"Filed with {team}: {text}"


model = ScriptedModel(replies=[answers("account")], judges=True)
agent = create_agent(model, [open_ticket], middleware=[GuardrailMiddleware(Path(__file__).with_name("tickets.yaml"))])

for ticket in (
    "Please refund the invoice that I paid by mistake.",
    "The app crashes with an error when I export a report.",
    "Nu mă mai pot autentifica în contul meu de ieri.",
):
    print(agent.invoke({"messages": [ticket]})["messages"][-1].text)
print(f"chat model calls: {len(model.prompts)}")
