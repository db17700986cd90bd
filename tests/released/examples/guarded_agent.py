"""One middleware guards a LangChain agent. The chat model is scripted, and the tool only pretends."""

from langchain.agents import create_agent
from langchain_core.tools import tool

from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls


@tool
def bash(command: str) -> str:
    """Run a shell command."""
    print(f"ran: {command}")
    return "12 passed"


model = ScriptedModel(
    replies=[
        calls(("bash", {"command": "pytest -q tests/unit"})),
        calls(("bash", {"command": "git reset --hard HEAD~3"})),
        "The tests pass. May I discard the last three commits?",
    ]
)
agent = create_agent(model, [bash], middleware=[GuardrailMiddleware()])
messages = agent.invoke({"messages": ["Run the tests, then undo the experiment."]})["messages"]
print(messages[-2].text)
