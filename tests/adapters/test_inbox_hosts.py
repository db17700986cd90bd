"""The inbox in each host: those that can pause do so, and the others wait."""

import asyncio
from functools import partial

import httpx2
import pytest
from agents import RunState
from conftest import bash
from hosts import guard_for, in_langchain, in_mcp, in_openai_agents, in_pydantic_ai
from langgraph.types import Command
from pydantic_ai import Agent
from servers import eventually, serving

from guardrail import Guard, GuardrailError
from guardrail._util.threads import start
from guardrail.adapters.pydantic_ai import Guardrail
from guardrail.adapters.server.command import serve

PUSH, RESET = "git push --force", "git push --delete origin old"
PAUSING = [in_langchain.LangChain, in_langchain.AsyncToolNode, in_openai_agents.OpenAIAgents, in_pydantic_ai.PydanticAI]


@pytest.fixture
def inbox(monkeypatch):
    for module in (in_langchain, in_mcp, in_openai_agents, in_pydantic_ai):
        monkeypatch.setattr(module, "guard_for", partial(guard_for, approver="inbox"))
    return guard_for("default").inbox


def started(driver, *commands):
    host = driver()
    host.script = [list(commands)]
    host.start("default")
    return host


def wake(host, *, early=False):
    """Resumes the run in a new process, as the docs say."""

    async def resume():
        await host.go(await RunState.from_string(host.agent, host.saved))

    host.start("default")
    if early and isinstance(host, in_openai_agents.OpenAIAgents):  # after an approval, the SDK cannot pause again
        asyncio.run(resume())
    elif isinstance(host, in_langchain.LangChain):
        host.invoke(Command(resume=dict.fromkeys(host.waiting.values(), True)))
    else:
        host.answer(dict.fromkeys(host.waiting, True))


@pytest.mark.parametrize("driver", PAUSING)
def test_a_run_pauses_until_the_inbox_has_its_answers(inbox, driver):
    host = started(driver, PUSH, RESET)
    host.send()
    asks = {ask.step["arguments"]["command"]: ask.id for ask in inbox.waiting()}
    wake(host, early=True)
    assert host.waiting and host.ran == [] and [ask.id for ask in inbox.waiting()] == list(asks.values())

    inbox.answer(asks[PUSH], approved=True, by="ops")
    inbox.answer(asks[RESET], approved=False, by="ops", note="Keep that branch.")
    for _ in range(2):  # a ToolNode pauses for one call at a time
        if host.waiting:
            wake(host)
    assert host.ran == [PUSH] and not host.waiting and "Keep that branch." in str(host.told)


@pytest.mark.parametrize("driver", PAUSING)
def test_a_no_in_the_host_closes_the_ask(inbox, driver):
    host = started(driver, PUSH)
    host.send()
    host.answer({PUSH: False})
    assert host.ran == [] and inbox.waiting() == []


def without_checkpointer():
    host = started(in_langchain.LangChain, PUSH)
    host.saver = None
    host.start("default")
    return host, host.send


def without_deferred_output():
    host = started(in_pydantic_ai.PydanticAI, PUSH)
    guardrail = Guardrail(guard_for("default", "inbox"))
    host.agent = Agent(in_pydantic_ai.function_model(host.reply), tools=[host.bash], capabilities=[guardrail])
    return host, host.send


def approved_in_the_sdk_alone():
    host = started(in_openai_agents.OpenAIAgents, PUSH)
    host.send()
    return host, lambda: host.answer({PUSH: True})


def behind_the_proxy():
    host = started(in_mcp.McpProxy, PUSH)
    return host, host.send


@pytest.mark.parametrize(
    "build", [without_checkpointer, without_deferred_output, approved_in_the_sdk_alone, behind_the_proxy]
)
def test_a_run_that_cannot_pause_waits(inbox, build):
    host, go = build()
    running = start(go)
    [ask] = eventually(inbox.waiting)
    with pytest.raises(TimeoutError):
        running.result(1)
    inbox.answer(ask.id, approved=True, by="ops")
    running.result(60)
    assert host.ran == [PUSH]


def test_over_http_only_the_approvers_key_answers(home):
    step = bash(PUSH, conversation="chat-1")
    with serving(home, "--inbox", key="agents", approver_key="people") as url:
        agent, person = (
            httpx2.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=120)
            for key in ("agents", "people")
        )
        held = {"id": agent.post("/v1/decide", json=step).json()["id"], "step": step}
        reply = {"id": held["id"], "approved": True, "by": "ops", "note": "Agreed."}
        assert agent.get("/v1/approvals").status_code == 401
        assert agent.post("/v1/approvals/answer", json=reply).status_code == 401
        assert agent.post("/v1/settle", json=held | {"approved": True}).status_code == 403
        assert agent.post("/v1/resume", json=held).json()["action"] == "ask"

        [listed] = person.get("/v1/approvals").json()["asks"]
        assert (listed["id"], listed["step"]["arguments"]) == (held["id"], step["arguments"])
        replies = [reply | {"by": " "}, reply | {"approved": "no"}, reply | {"id": "0" * 32}, reply, reply]
        statuses = [person.post("/v1/approvals/answer", json=each).status_code for each in replies]
        assert statuses == [422, 422, 404, 200, 409]
        assert agent.post("/v1/resume", json=held | {"step": bash(RESET)}).status_code == 409
        assert agent.post("/v1/resume", json=held).json()["action"] == "allow"
        assert agent.post("/v1/resume", json=held).status_code == 409


def test_a_server_without_the_approvers_key_answers_no_ask_in_the_inbox(home):
    guard, step = Guard(approver="inbox"), bash(PUSH)
    reply = {"id": guard.decide_case(guard.open(step), can_pause=True).id, "approved": True, "by": "ops"}
    with serving(home) as url, httpx2.Client(base_url=url, timeout=120) as http:
        assert http.post("/v1/approvals/answer", json=reply).status_code == 403
        assert http.post("/v1/settle", json=reply | {"step": step}).status_code == 403
    assert len(guard.inbox.waiting()) == 1


def test_the_two_keys_must_differ(monkeypatch):
    for name in ("GUARDRAIL_API_KEY", "GUARDRAIL_APPROVER_KEY"):
        monkeypatch.setenv(name, "same")
    with pytest.raises(GuardrailError, match="must differ"):
        serve(port=0)
