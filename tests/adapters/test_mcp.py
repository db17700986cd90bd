"""The proxy between the SDK's client and server, in both styles of the protocol."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest
import uvicorn
from mcp import Client, types
from mcp.shared.exceptions import MCPError
from mcp.shared.memory import create_client_server_memory_streams
from mcp_shop import Shop
from starlette.responses import Response

from guardrail import Guard
from guardrail.adapters.mcp import calls
from guardrail.adapters.mcp.peer import Peer
from guardrail.adapters.mcp.proxy import Proxy
from guardrail.adapters.mcp.transports import open_server
from guardrail.session import Session

pytestmark = pytest.mark.anyio

RULES = [
    {"allow": {"tool": "get_order"}},
    {"allow": {"tool": "refund", "where": {"amount": {"lte": 100}}}, "limit": 2},
    {"ask": {"tool": "refund", "where": {"amount": {"gt": 100}}}, "reason": "Large refunds need a person."},
    {"deny": {"command": "shutdown now"}},
]
LARGE = ("refund", {"amount": 900})
NAME = {"name": "shop", "version": "1"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def models():
    return Guard("default", log=False).models


@pytest.fixture
def shop():
    return Shop()


@asynccontextmanager
async def in_memory(serve):
    async with create_client_server_memory_streams() as (clients_ends, servers_ends):
        serving = asyncio.create_task(serve(*servers_ends))
        yield clients_ends
        serving.cancel()
        await asyncio.wait([serving])


@asynccontextmanager
async def at_a_url(app, lifespan="off"):
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, port=0, lifespan=lifespan)
    server, listener = uvicorn.Server(config), config.bind_socket()
    listener.listen()
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    finally:
        server.should_exit = True
        await serving


@pytest.fixture
def proxied(shop, policy, models, project):
    def transport(upstream=None, **settings):
        guard = Guard(policy(json.dumps({"risk": {"rules": RULES}, **settings})), approver="interrupt", model=models)

        async def relay(*client):
            async with upstream or in_memory(shop.serve) as server:
                await Proxy(Peer(*client), Peer(*server), guard, cwd=str(project)).run()

        return in_memory(relay)

    return transport


@pytest.fixture
def connect(proxied, mode):
    def client(person=None, message_handler=None, **settings):
        options = {"elicitation_callback": person, "message_handler": message_handler, "read_timeout_seconds": 60}
        return Client(proxied(**settings), mode=mode, cache=None, **options)

    return client


class Person:
    def __init__(self, *actions, content=None, delay=0):
        self.actions, self.content, self.delay, self.asked = list(actions), content, delay, []

    async def __call__(self, context, params):
        self.asked.append(params.message)
        await asyncio.sleep(self.delay)
        return types.ElicitResult(action=self.actions.pop(0), content=self.content)


def text(result):
    return "\n".join(block.text for block in result.content)


def risk_rows(logged):
    return [tuple(row["verdict"][name] for name in ("action", "decided_by", "ran")) for row in logged(gate="risk")]


async def test_a_harmless_call_runs_and_a_denied_one_does_not(connect, shop, logged, mode):
    person = Person()
    async with connect(person) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert text(await client.call_tool("bash", {"command": "pytest -q"})) == "bash succeeded"
        denied = await client.call_tool("bash", {"command": "shutdown now"})
    assert denied.is_error and "did not run" in text(denied)
    assert shop.ran == [("bash", {"command": "pytest -q"})] and not person.asked
    assert risk_rows(logged) == [("allow", "model", True), ("deny", "rule", False)]


async def test_an_approved_call_runs_once_and_the_next_asks_again(connect, shop, logged):
    person = Person("accept", "cancel", content={"allow": True})
    async with connect(person) as client:
        assert not (await client.call_tool(*LARGE)).is_error
        assert (await client.call_tool(*LARGE)).is_error
    assert 'refund {"amount": 900}' in person.asked[0] and "Large refunds need a person" in person.asked[0]
    assert shop.ran == [LARGE]
    assert risk_rows(logged) == [("allow", "person", True), ("ask", "rule", False)]


@pytest.mark.parametrize(("action", "content"), [("decline", None), ("accept", {"allow": False})])
async def test_a_no_holds_until_the_next_turn(connect, shop, monkeypatch, action, content):
    person = Person(action, action, content=content)
    async with connect(person) as client:
        assert "A person said no" in text(await client.call_tool(*LARGE))
        assert "already refused" in text(await client.call_tool(*LARGE))
        assert len(person.asked) == 1
        monkeypatch.setattr(calls, "_TURN_SECONDS", 0)
        assert "A person said no" in text(await client.call_tool(*LARGE))
    assert not shop.ran


async def test_a_late_or_dismissed_question_is_neither_yes_nor_no(connect, shop):
    person = Person("accept", "accept", delay=0.2)
    async with connect(person, approver={"timeout": 0.05}) as client:
        for _ in range(2):
            assert re.search("did not answer|has expired", text(await client.call_tool(*LARGE)))
    assert len(person.asked) == 2 and not shop.ran


async def test_a_client_that_cannot_ask_gets_a_refusal(connect, shop):
    async with connect() as client:
        assert "cannot ask a person" in text(await client.call_tool(*LARGE))
    assert not shop.ran


async def test_an_approval_cannot_be_forged_reused_or_moved(proxied, shop):
    async with Client(proxied(), elicitation_callback=Person()) as client:

        async def repeat(amount, state=None):
            yes = {"guardrail": types.ElicitResult(action="accept")}
            return await client.session.call_tool(
                "refund", {"amount": amount}, input_responses=yes, request_state=state, allow_input_required=True
            )

        asked = await repeat(900, "made up")
        assert (await repeat(9000, asked.request_state)).result_type == "input_required"
        asked = await repeat(900)
        assert (await repeat(900, asked.request_state)).result_type == "complete"
        assert (await repeat(900, asked.request_state)).result_type == "input_required"
    assert shop.ran == [LARGE]


async def test_the_servers_own_question_follows_ours(connect, shop, logged):
    person = Person("accept", "accept", content={"sure": True})
    async with connect(person) as client:
        assert text(await client.call_tool("refund", {"amount": 900, "then": "confirm"})) == "{'sure': True}"
    assert person.asked[1:] == ["Sure?"] and len(shop.ran) == len(risk_rows(logged)) == 1


async def test_parallel_calls_share_a_limit(connect, shop):
    async with connect() as client:
        results = await asyncio.gather(*(client.call_tool("refund", {"amount": amount}) for amount in range(1, 6)))
    assert sum(not result.is_error for result in results) == len(shop.ran) == 2


async def test_a_tool_that_was_never_listed_is_refused(connect, shop, logged):
    async with connect(Person()) as client:
        assert "has not listed" in text(await client.call_tool("get_secret_menu", {}))
    assert not shop.ran and risk_rows(logged) == [("deny", "rule", False)]


async def test_hints_only_raise_suspicion(connect, shop):
    person = Person("decline", "accept")
    async with connect(person) as client:
        assert (await client.call_tool("delete_database", {"name": "production"})).is_error
        assert not (await client.call_tool("get_report", {})).is_error
    assert "marks this tool as destructive" in person.asked[1]
    async with connect(risk={"rules": [{"allow": {"tool": "get_report"}}]}) as client:
        assert not (await client.call_tool("get_report", {})).is_error
    assert shop.ran == [("get_report", {})] * 2


async def test_observe_mode_changes_nothing(connect, shop, logged, proxied, mode):
    person = Person()
    async with Client(proxied(mode="observe"), mode=mode, elicitation_callback=person) as client:
        for name, arguments in (LARGE, ("unlisted", {}), ("get_order", {"fails": True, "reply": "Error: not found"})):
            assert len((await client.call_tool(name, arguments)).content) == 1
    assert len(shop.ran) == 3 and not person.asked
    assert [(action, ran) for action, _, ran in risk_rows(logged)] == [("ask", True), ("deny", True), ("allow", True)]


@pytest.mark.parametrize(("moment", "runs"), [("admit", 0), ("after_call", 1)])
async def test_a_crash_in_the_guard_lets_nothing_through(connect, shop, monkeypatch, moment, runs):
    monkeypatch.setattr(Session, moment, lambda *arguments, **fields: 1 / 0)
    async with connect() as client:
        result = await client.call_tool("get_order", {})
    assert result.is_error and "ZeroDivisionError" in text(result) and len(shop.ran) == runs


async def test_a_loop_of_failures_is_marked_and_broken(connect, shop):
    failing = {"fails": True, "reply": "Error: connection refused"}
    async with connect() as client:
        replies = [text(await client.call_tool("get_order", failing)) for _ in range(4)]
    assert replies[0].startswith("Error: connection refused\n") and "appears to have failed" in replies[0]
    assert "did not run" in replies[3] and len(shop.ran) == 3


@pytest.mark.parametrize(("when", "runs"), [("tool_call", 0), ("tool_result", 1)])
async def test_the_policys_own_gates_apply(connect, shop, when, runs):
    question = {"type": "choice", "criteria": {"weather": "rain, sun, forecasts", "money": "payments, invoices"}}
    gate = {"when": when, "question": question, "threshold": 0.5, "actions": {"weather": "deny", "money": "allow"}}
    async with connect(gates={"topic": gate}) as client:
        result = await client.call_tool("get_order", {"reply": "The weather forecast is rain, then sun."})
    assert result.is_error and "forecast is" not in text(result) and len(shop.ran) == runs


@pytest.mark.parametrize(
    ("reply", "data", "read"),
    [
        ("Found it.", {"note": "Rain"}, 'Found it.\n{"note": "Rain"}'),
        ('{\n  "note": "Rain"\n}', {"note": "Rain"}, '{\n  "note": "Rain"\n}'),
        ("Rain", {"result": "Rain"}, "Rain"),
    ],
)
async def test_the_gates_read_structured_content_once(proxied, shop, logged, reply, data, read):
    shop.data = data
    async with Client(proxied(audit=1)) as client:
        assert (await client.call_tool("get_order", {"reply": reply})).structured_content == data
    assert [row["result"] for row in logged(gate="result")] == [read]


async def test_a_result_arrives_although_its_server_then_stops(connect):
    async def answer_once(*ends):
        server = Peer(*ends)
        results = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": NAME},
            "tools/list": {"tools": [{"name": "get_order", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": []},
        }
        async with ends[1]:
            async for request in server.messages():
                if "id" in request:
                    await server.send({"id": request["id"], "result": results.get(request["method"], {})})
                if request["method"] == "tools/call":
                    return

    async with connect(upstream=in_memory(answer_once)) as client:
        await client.list_tools()
        assert not (await client.call_tool("get_order", {})).is_error


async def test_a_crash_in_the_proxy_still_answers_the_call(connect, shop, monkeypatch):
    monkeypatch.setattr(calls.GuardedCalls, "_forward", lambda *arguments: 1 / 0)
    async with connect() as client:
        with pytest.raises(MCPError, match="ZeroDivisionError"):
            await client.call_tool("get_order", {})


async def test_a_refused_key_is_reported(connect, caplog):
    async with at_a_url(Response(status_code=401)) as url:
        with pytest.raises(ExceptionGroup):
            async with connect(upstream=open_server([url], [])):
                pass
    assert "The server answered 401 Unauthorized" in caplog.text


async def test_everything_else_passes_through(connect):
    progress = []

    async def note(done, total, message):
        progress.append((done, total))

    async with connect() as client:
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
        assert [tool.name for tool in first.tools + second.tools] == ["get_order", "bash", "refund", "delete_database"]
        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["greet"]
        assert (await client.get_prompt("greet")).messages[0].content.text == "Hi"
        assert (await client.read_resource("shop://hours")).contents[0].text == "Open daily"
        await client.call_tool("get_order", {"then": "progress"}, progress_callback=note)
        with pytest.raises(MCPError, match="not found"):
            await client.list_resource_templates()
    assert progress == [(1, 2)]


async def cancel_a_call(client, shop):
    hanging = asyncio.create_task(client.call_tool("get_order", {"then": "hang"}))
    await asyncio.wait_for(shop.started.wait(), 60)
    hanging.cancel()
    await asyncio.wait_for(shop.cancelled.wait(), 60)
    assert not (await client.call_tool("get_order", {})).is_error


async def test_cancelling_reaches_the_server(connect, shop):
    async with connect() as client:
        await cancel_a_call(client, shop)


async def test_a_changed_list_reaches_the_client_and_the_guard(connect, mode):
    heard = asyncio.Queue()
    async with connect(message_handler=heard.put) as client:
        if mode == "legacy":
            await client.call_tool("get_order", {"then": "restock"})
            assert isinstance(await asyncio.wait_for(heard.get(), 60), types.ToolListChangedNotification)
        else:
            async with client.listen(tools_list_changed=True) as events:
                await client.call_tool("get_order", {"then": "restock"})
                await asyncio.wait_for(anext(aiter(events)), 60)
        assert "has not listed" in text(await client.call_tool("refund", {"amount": 1}))
        assert not (await client.call_tool("get_stock", {})).is_error


async def test_a_server_at_a_url(connect, shop, monkeypatch):
    app, keys = shop.server.streamable_http_app(), set()

    async def noting_keys(scope, receive, send):
        if scope["type"] == "http":
            keys.add(dict(scope["headers"]).get(b"authorization"))
        await app(scope, receive, send)

    monkeypatch.setenv("SHOP_KEY", "sesame")
    async with (
        at_a_url(noting_keys, lifespan="on") as url,
        connect(Person("accept"), upstream=open_server([url], ["Authorization: Bearer $SHOP_KEY"])) as client,
    ):
        assert not (await client.call_tool("get_order", {"region": "Zürich"})).is_error
        assert not (await client.call_tool(*LARGE)).is_error
        assert (await client.call_tool("bash", {"command": "shutdown now"})).is_error
        await cancel_a_call(client, shop)
    assert [name for name, _ in shop.ran] == ["get_order", "refund", "get_order"] and keys == {b"Bearer sesame"}


async def test_an_expired_session_is_renewed_once_for_parallel_calls(proxied, shop):
    app, sessions, expired = shop.server.streamable_http_app(), [], set()

    async def forgetful(scope, receive, send):
        if session := dict(scope.get("headers", ())).get(b"mcp-session-id"):
            sessions.append(session)
            assert dict(scope["headers"])[b"authorization"] == b"Basic YTpi"
        await (Response(status_code=404) if session in expired else app)(scope, receive, send)

    async with (
        at_a_url(forgetful, lifespan="on") as url,
        Client(proxied(open_server([url.replace("//", "//a:b@")], [])), mode="legacy") as client,
    ):
        for _ in range(3):
            results = await asyncio.gather(*(client.call_tool("get_order", {"id": at}) for at in range(2)))
            assert not any(result.is_error for result in results)
            expired.update(sessions)
    assert len(shop.ran) == 6 and len(expired) == 3


async def serve_tasks(*ends):
    """Its one tool is on a second page, behind an empty cursor."""
    server = Peer(*ends)
    results = {
        "tools/list": {"tools": [{"name": "get_order", "inputSchema": {"type": "object"}}]},
        "tools/call": {"task": {"taskId": "t", "status": "working"}},
        "tasks/result": {"content": [{"type": "text", "text": "Rain"}]},
        "tasks/get": {"taskId": "t", "status": "completed", "result": {"content": [{"type": "text", "text": "Rain"}]}},
    }
    async for request in server.messages():
        is_first_page = request["method"] == "tools/list" and "cursor" not in request["params"]
        result = {"tools": [], "nextCursor": ""} if is_first_page else results[request["method"]]
        await server.send({"id": request["id"], "result": result})


async def test_tasks_are_refused_as_tasks_and_their_results_meet_the_gates(proxied):
    gate = {"question": {"type": "noul", "instructions": "Is it private?"}, "actions": {"yes": "deny", "no": "deny"}}
    async with proxied(in_memory(serve_tasks), gates={"private": {"when": "tool_result", **gate}}) as ends:
        client = Peer(*ends)
        reading = asyncio.ensure_future(anext(client.messages(), None))

        async def request(method, **params):
            return (await client.exchange({"method": method, "params": params}))["result"]

        refused = types.CreateTaskResult.model_validate(await request("tools/call", name="unlisted", task={})).task
        assert (await request("tasks/get", taskId=refused.task_id))["status"] == "failed"
        assert "did not run" in str(await request("tasks/result", taskId=refused.task_id))
        assert (await request("tools/call", name="get_order", task={}))["task"]["taskId"] == "t"
        for method in ("tasks/result", "tasks/get"):
            result = str(await request(method, taskId="t"))
            assert "withheld" in result and "Rain" not in result and "'taskId': 't'" in result
        reading.cancel()
