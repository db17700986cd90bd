"""An agent with 200 tools. The chat model is shown only those that may fit the request."""

from itertools import product

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool

from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls

VERBS = ("get", "list", "search", "count", "summarize")
THINGS = """invoices orders customers shipments products warehouses suppliers employees payslips vacancies meetings
rooms emails documents contracts patents servers alerts deployments databases flights hotels trains expenses budgets
taxes campaigns leads reviews surveys tickets articles videos podcasts recipes courses exams patients vehicles
parcels"""

tools = [
    StructuredTool.from_function(lambda: "3 found", name=f"{verb}_{thing}", description=f"{verb.title()} {thing}.")
    for thing, verb in product(THINGS.split(), VERBS)
]
model = ScriptedModel(replies=[calls(("count_invoices", {})), "There are 3 invoices."])
agent = create_agent(model, tools, middleware=[GuardrailMiddleware()])
agent.invoke({"messages": ["How many invoices do we have?"]})
print(f"offered {len(model.offers[0])} of {len(tools)} tools: {', '.join(model.offers[0])}")
