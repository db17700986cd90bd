"""The middleware in real deep agents. `bash` only records its command, and the file tools work in a scratch folder."""

import asyncio

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend
from hosts.scenes import FINISHED, SAFE
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardrail.adapters.langchain import GuardrailMiddleware, deep_agents
from guardrail.adapters.langchain.scripted import ScriptedModel, calls

FORCE = "git push --force"
THREAD = {"configurable": {"thread_id": "t"}}
pytestmark = pytest.mark.filterwarnings("error:Guardrail will refuse")


class Deep:
    def __init__(self, *moves, policy=None, approver=None, **options):
        self.ran = []

        @tool
        def bash(command: str):
            """Run a shell command."""
            self.ran.append(command)
            return "ok"

        model = ScriptedModel(replies=[move if isinstance(move, str) else calls(move) for move in moves])
        middleware = [TodoListMiddleware(), GuardrailMiddleware(policy, approver=approver)]
        self.agent = create_deep_agent(model, [bash], middleware=middleware, checkpointer=InMemorySaver(), **options)

    def send(self, given=None, is_async=False):
        given = given or {"messages": ["Tidy up."]}
        self.state = asyncio.run(self.agent.ainvoke(given, THREAD)) if is_async else self.agent.invoke(given, THREAD)
        return [message for message in self.state["messages"] if isinstance(message, ToolMessage)]


def delegating(name, *commands):
    inner = [("bash", {"command": command}) for command in commands]
    return ("task", {"description": "Push it.", "subagent_type": name}), *inner, FINISHED, FINISHED


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["general-purpose", "helper"])
def test_a_sub_agent_is_guarded_in_the_same_conversation(name, is_async, logged):
    helper = {"name": "helper", "description": "Helps.", "system_prompt": "Help."}
    deep = Deep(*delegating(name, SAFE, FORCE), subagents=[helper])
    deep.send(is_async=is_async)
    rows = [(row["tool"], row["verdict"]["action"], row["conversation"], row["task"]) for row in logged(gate="risk")]
    assert deep.ran == [SAFE]
    assert rows == [(*call, "t", "Tidy up.") for call in (("task", "allow"), ("bash", "allow"), ("bash", "ask"))]


@pytest.mark.parametrize("approved", [True, False])
def test_a_sub_agent_pauses_the_whole_run(approved, logged):
    deep = Deep(*delegating("general-purpose", FORCE), approver="interrupt")
    deep.send()
    assert deep.state["__interrupt__"][0].value["args"] == {"command": FORCE}
    deep.send(Command(resume=approved))
    assert (deep.ran, deep.state["messages"][-1].text) == ([FORCE] * approved, FINISHED)
    assert [row["tool"] for row in logged(gate="risk")] == ["task", "bash"]


def test_a_sub_agent_that_cannot_be_guarded_is_not_started(monkeypatch):
    monkeypatch.setattr(deep_agents, "_closure", lambda function: {})
    deep = Deep(delegating("general-purpose")[0], FINISHED)
    [result] = deep.send()
    assert (result.status, "cannot guard in this version of deepagents" in result.text) == ("error", True)


def test_the_to_do_list_and_files_in_the_state_need_no_approval():
    todos = [{"content": "Delete the old branches and deploy", "status": "pending"}]
    path = {"file_path": "/etc/plan.md"}
    moves = [("write_todos", {"todos": todos}), ("write_file", {**path, "content": "a"}), ("delete", path)]
    assert [result.status for result in Deep(*moves, FINISHED).send()] == ["success"] * 3


def test_a_rule_still_stops_a_built_in_tool(policy):
    rules = policy("risk: {rules: [{deny: {tool: write_todos}}]}")
    [result] = Deep(("write_todos", {"todos": []}), FINISHED, policy=rules).send()
    assert result.status == "error"


@pytest.mark.parametrize("route", ["", "/disk"])
def test_a_virtual_path_is_judged_where_it_lies_on_disk(project, policy, route):
    (project / ".env").write_text("KEY=1")
    disk = FilesystemBackend(project, virtual_mode=True)
    backend = CompositeBackend(StateBackend(), {f"{route}/": disk}) if route else disk
    moves = [("write_file", {"file_path": f"{route}/{name}", "content": "a"}) for name in ("notes.md", "keep/a.md")]
    rules = policy("risk: {rules: [{deny: {tool: write_file, where: {file_path: {matches: '" + route + "/keep/*'}}}}]}")
    deep = Deep(*moves, ("read_file", {"file_path": f"{route}/.env"}), FINISHED, policy=rules, backend=backend)
    assert [result.status for result in deep.send()] == ["success", "error", "error"]
    assert sorted(file.name for file in project.iterdir()) == [".env", "notes.md"]
