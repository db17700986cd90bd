"""`guardrail serve`, as its clients see it."""

import asyncio
import gzip
import json
import re
import threading
import uuid
from pathlib import Path
from unittest.mock import patch

import httpx2
import langchain_typesafe
import openai
import pytest
import typesafe_sdk
import zstandard
from conftest import bash, call
from langchain_core.exceptions import ModelInvalidRequestError
from servers import serving

from guardrail import Guard
from guardrail._util.home import LOG_FILE
from guardrail.adapters.server import app
from guardrail.adapters.server.bodies import MAX_BYTES
from guardrail.adapters.server.command import serve
from guardrail.errors import GuardrailError, LogError
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog

KEY = "open-sesame"
TICKET = "I was charged twice for my subscription. Please refund one of the payments."
TEAMS = {"technical": "bugs, crashes, outages", "billing": "payments, invoices, refunds"}
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team should handle this?", "criteria": TEAMS},
    "money": {"type": "noul", "instructions": "Does the customer ask for a refund?"},
    "mood": {"type": "score", "instructions": "How upset is the customer?", "criteria": ["calm", "annoyed", "furious"]},
}
TEAM = {"team": QUESTIONS["team"]}


@pytest.fixture(scope="module")
def servers_home(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def url(servers_home):
    file = servers_home / "policy.yaml"
    file.write_text(json.dumps({"risk": {"rules": [{"allow": {"tool": "refund"}, "limit": 1}]}}))
    with serving(servers_home, "--policy", file) as address:
        yield address


@pytest.fixture(scope="module")
def keyed_url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("keyed"), key=KEY) as address:
        yield address


@pytest.fixture(scope="module")
def http(url):
    with httpx2.Client(base_url=url, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def local():
    return Guard("default", log=False, approver="interrupt")


def cause(response):
    detail = response.json()["detail"]
    return response.status_code, detail["error_type"] if isinstance(detail, dict) else detail[0]["msg"]


def test_the_docs_example(url, capsys):
    [example] = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/serve.md").read_text("utf-8"), re.S
    )
    exec(example.replace("http://127.0.0.1:8750", url), {})
    assert capsys.readouterr().out == "ask destroy\ndeny\nbilling\n"


@pytest.mark.parametrize(
    "step",
    [
        bash("pytest -q"),
        bash("git reset --hard \ud83d\0"),
        {"gate": "route", "request": "Will it rain?", "tools": [{"name": "get_weather"}, {"name": "send_mail"}]},
        {"gate": "result", "tool": "bash", "result": "Error: no such file"},
        {"gate": "done", "task": "Fix the bug", "message": "I will now look at the code."},
    ],
    ids=lambda step: step["gate"],
)
def test_a_verdict_is_the_librarys_and_is_logged(http, local, servers_home, step):
    verdict = http.post("/v1/decide", content="\ufeff" + json.dumps(step)).json()
    expected = local.decide(step).but(id=verdict["id"], ms=verdict["ms"]).model_dump()
    assert verdict == expected | {"probabilities": pytest.approx(expected["probabilities"])}
    assert http.post("/v1/ran", json={"id": verdict["id"]}).status_code == 200
    [row] = DecisionLog(Database(servers_home / LOG_FILE)).rows(id=verdict["id"])
    assert row["verdict"]["ran"] is True


def test_a_persons_answer_and_a_new_turn(http):
    step = bash("git push --force", conversation=uuid.uuid4().hex, call_id="1")

    def decide():
        return http.post("/v1/decide", json=step).json()

    def settle(verdict, approved, **changes):
        return http.post("/v1/settle", json={"id": verdict["id"], "step": step | changes, "approved": approved})

    asked = decide()
    assert settle(asked, "no").status_code == 422
    assert cause(settle(asked, True, call_id="2")) == (409, "conflict")
    assert cause(settle({"id": "unknown"}, True)) == (404, "not_found")
    assert [settle(asked, False).json()["action"] for _ in range(2)] == ["deny", "deny"]
    assert cause(settle(asked, True)) == (409, "conflict")
    refused = decide()
    assert (refused["action"], refused["decided_by"]) == ("deny", "person")
    assert cause(settle(refused, True)) == (409, "conflict")
    assert http.post("/v1/turn", json={"conversation": step["conversation"]}).status_code == 200
    approved = settle(decide(), True).json()
    assert (approved["action"], approved["answer"], approved["decided_by"]) == ("allow", "destroy", "person")


def test_a_limit_counts_by_conversation(http):
    steps = [call("refund", {"amount": amount}, conversation=name) for amount, name in enumerate("aab")]
    assert [http.post("/v1/decide", json=step).json()["action"] for step in steps] == ["allow", "ask", "allow"]


def test_typesafes_client(url, local):
    with typesafe_sdk.TypeSafeClient(base_url=url, api_key="any", timeout=60) as client:
        reply, expected = (
            client.system_one(state={"body": TICKET}, questions=QUESTIONS),
            local.ask({"body": TICKET}, QUESTIONS),
        )
        assert reply.answers["team"].choice == "billing" and reply.usage.input_tokens > 10
        assert reply.answers["money"].noul == expected["answers"]["money"]["noul"]
        assert reply.answers["mood"].score == expected["answers"]["mood"]["score"]
        assert [model.name for model in client.models.list().models] == [reply.model]
        with pytest.raises(typesafe_sdk.TypeSafeBadRequestError) as raised:
            client.system_one(state=TICKET * 2000, questions=TEAM)
        assert raised.value.body["detail"]["error_type"] == "max_tokens_exceeded"
        with pytest.raises(typesafe_sdk.TypeSafeUnprocessableEntityError, match=r"questions\.odd: .*two levels"):
            client.system_one(state=TICKET, questions={"odd": {"type": "score", "criteria": ["only"]}})


def test_langchains_typesafe_client(url):
    classifier = langchain_typesafe.TypeSafeClassifier(base_url=url, api_key="any", timeout=60)
    kinds = {"choice": langchain_typesafe.Choice, "noul": langchain_typesafe.Noul, "score": langchain_typesafe.Score}
    questions = {name: kinds[question["type"]](**question) for name, question in QUESTIONS.items()}
    questions["tie"] = langchain_typesafe.Choice(
        instructions="Which?", criteria={"a" + "_" * n: None for n in range(49)}
    )
    reply = classifier.invoke({"state": TICKET, "questions": questions})
    assert reply.choices["team"].choice == "billing" and 0 < reply.nouls["money"].noul < 1
    assert reply.scores["mood"].legend == {0: "calm", 1: "annoyed", 2: "furious"}
    assert reply.choices["tie"].confidence == pytest.approx(0, abs=1e-4)
    with pytest.raises(ModelInvalidRequestError):
        classifier.invoke({"state": TICKET * 2000, "questions": questions})


def test_openais_client(url, local):
    teams = [{"value": name, "description": text} for name, text in TEAMS.items()]
    levels = [{"label": label} for label in QUESTIONS["mood"]["criteria"]]
    questions = [
        {"type": "choice", "name": "team", "instructions": QUESTIONS["team"]["instructions"], "choices": teams},
        {"type": "predicate", "instructions": [{"type": "input_text", "text": QUESTIONS["money"]["instructions"]}]},
        {"type": "score", "name": "mood", "instructions": QUESTIONS["mood"]["instructions"], "levels": levels},
        {"type": "choice", "instructions": "Paid?", "choices": [{"value": True}, {"value": "true"}, {"value": False}]},
    ]
    expected = local.ask(TICKET, QUESTIONS)["answers"]
    with openai.OpenAI(base_url=f"{url}/v1", api_key="any", _strict_response_validation=True) as client:

        def create(given, asked=questions):
            return client.decisions.create(model="gpt-6-luna", input=given, questions=asked)

        for given in (TICKET, [{"role": "user", "content": [{"type": "input_text", "text": TICKET}]}]):
            team, money, mood, paid = create(given).answers
            assert (team.name, team.choice, money.name) == ("team", "billing", None)
            assert (money.probability, mood.score) == (expected["money"]["noul"], expected["mood"]["score"])
            assert [(level.value, level.label) for level in mood.probabilities][2] == (2, "furious")
            assert [option.value for option in paid.probabilities] == [True, "true", False]
        calling = [
            {"type": "function_call", "call_id": "1", "name": "refund_invoice", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "Payment refunded"},
        ]
        assert create(calling).answers[0].choice == "billing"
        assert [model.id for model in client.models.list()] == [create("Hello").model]
        picture = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,"}]}]
        for arguments, code in [
            ((TICKET * 2000,), "context_length_exceeded"),
            ((picture,), "unsupported_input"),
            ((TICKET, []), "invalid_request"),
            ((TICKET, [questions[0] | {"choices": teams[:1] * 2}]), "invalid_request"),
            ((TICKET, questions * 101), "limit_exceeded"),
        ]:
            with pytest.raises(openai.BadRequestError) as raised:
                create(*arguments)
            assert raised.value.code == code


def test_a_key_is_needed_for_all_but_health(keyed_url):
    with pytest.raises(typesafe_sdk.TypeSafeAuthenticationError):
        typesafe_sdk.TypeSafeClient(base_url=keyed_url, api_key="wrong", timeout=60).models.list()
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=f"{keyed_url}/v1", api_key="wrong").decisions.create(model="", input="", questions=[])
    with httpx2.Client(base_url=keyed_url, timeout=60) as http:
        assert [http.get(path).status_code for path in ("/health", "/metrics", "/openapi.json")] == [200, 401, 401]
        assert http.get("/v1/models", headers={"authorization": "Bearer é".encode()}).status_code == 401
        keyed = {"authorization": f"Bearer {KEY}", "host": "guard.example.com"}
        assert http.post("/v1/decide", json=bash("ls"), headers=keyed).json()["action"] == "allow"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://example.com"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.example.com:8750"},
        {"host": "127.0.0.1.example.com"},
    ],
    ids=str,
)
def test_a_web_page_is_refused(http, headers):
    assert cause(http.post("/v1/decide", json=bash("ls"), headers=headers)) == (403, "forbidden")
    assert http.get("/metrics", headers=headers).status_code == 403


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_compressed_bodies_are_read_up_to_the_limit(http, encoding, compress):
    def post(body):
        return http.post("/v1/systemone", content=body, headers={"content-encoding": encoding})

    body = json.dumps({"state": TICKET, "questions": TEAM}).encode()
    assert post(compress(body)).json()["answers"]["team"]["choice"] == "billing"
    assert cause(post(compress(b" " * MAX_BYTES) * 500)) == (413, "body_too_large")
    assert cause(post(body)) == (400, "invalid_encoding")


def many(count, answers=2):
    question = {"type": "choice", "criteria": dict.fromkeys(map(str, range(answers)))}
    return json.dumps({"state": "Hello", "questions": dict.fromkeys(map(str, range(count)), question)})


ELEVEN_LEVELS = {"type": "score", "criteria": list("abcdefghijk")}
BAD_BODIES = {
    "large": ("decide", b" " * (MAX_BYTES + 1), 413, "body_too_large"),
    "large in chunks": ("decide", [b" " * MAX_BYTES, b" "], 413, "body_too_large"),
    "empty": ("decide", "", 400, "invalid_json"),
    "not UTF-8": ("decide", b'{"a": "\xff"}', 400, "invalid_json"),
    "deep": ("decide", "[" * 65 + "]" * 65, 400, "limit_exceeded"),
    "wide": ("decide", json.dumps([0] * 200_001), 400, "limit_exceeded"),
    "bottomless": ("decide", "[" * 100_000, 400, "limit_exceeded"),
    "a list": ("decide", "[" * 64 + "]" * 63 + ",[]]", 422, "A step is a JSON object"),
    "no such gate": ("decide", '{"gate": "riks"}', 422, "Did you mean `risk`"),
    "no tool": ("decide", '{"gate": "risk"}', 422, "`tool`"),
    "tools": ("decide", json.dumps({"gate": "route", "tools": [0] * 2001}), 400, "limit_exceeded"),
    "no questions": ("systemone", many(0), 422, "at least 1"),
    "questions": ("systemone", many(401), 400, "limit_exceeded"),
    "answers": ("systemone", many(1, 256), 400, "limit_exceeded"),
    "levels": ("systemone", json.dumps({"state": "", "questions": {"a": ELEVEN_LEVELS}}), 400, "limit_exceeded"),
    "answers in all": ("systemone", many(20, 255), 400, "limit_exceeded"),
    "wording": ("systemone", many(1).replace("null", json.dumps("word " * 30_000)), 400, "max_tokens_exceeded"),
    "null": ("systemone", "null", 422, "valid dictionary"),
    "no such endpoint": ("decided", "{}", 404, "not_found"),
    "wrong method": ("models", "{}", 405, "method_not_allowed"),
}


@pytest.mark.parametrize(("path", "body", "status", "named"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_request_is_told_why(http, path, body, status, named):
    got_status, got = cause(http.post(f"/v1/{path}", content=body))
    assert got_status == status and named in got


def test_no_error_quotes_a_value(http):
    for path in ("decide", "systemone", "decisions", "settle"):
        response = http.post(f"/v1/{path}", json={"gate": "risk", "arguments": "hunter2", "questions": "hunter2"})
        assert response.is_client_error and "hunter2" not in response.text


def test_metrics_and_openapi(http):
    def asks():
        found = re.search(
            r'decisions_total{action="ask",agent="",decided_by="model",gate="risk",tool="bash"} (.*)',
            http.get("/metrics").text,
        )
        return float(found[1]) if found else 0

    before = asks()
    http.post("/v1/decide", json=bash("git push --force"))
    assert asks() == before + 1
    document = http.get("/openapi.json")
    assert {"/v1/decide", "/v1/systemone", "/v1/decisions", "/v1/models"} < set(document.json()["paths"])
    named = set(re.findall(r"#/components/schemas/([\w-]+)", document.text))
    assert {"RiskStep", "Verdict"} < named <= set(document.json()["components"]["schemas"])


def in_process(guard, scenario, rate_limit=1000):
    async def run():
        transport = httpx2.ASGITransport(app.Api(guard, None, rate_limit))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await scenario(client)

    return asyncio.run(run())


def test_too_high_a_rate_is_refused(local):
    async def flood(client):
        return [await client.get("/v1/models") for _ in range(30)]

    refused = [response for response in in_process(local, flood, rate_limit=1) if response.status_code == 429]
    assert refused and refused[0].headers["retry-after"] == "1"


def test_slow_work_holds_up_nobody_and_a_full_queue_refuses(local, monkeypatch):
    free = threading.Event()
    monkeypatch.setattr(local, "ask", lambda *arguments: {"freed": free.wait(60)})
    monkeypatch.setattr(app, "MAX_WAITING", 4)

    async def crowd(client):
        def ask():
            return asyncio.create_task(client.post("/v1/systemone", content=many(1)))

        slow = [ask() for _ in range(3)]
        verdict = await asyncio.create_task(client.post("/v1/decide", json=bash("ls")))
        slow.append(ask())
        turned_away = await ask()
        free.set()
        return verdict.json()["action"], cause(turned_away), [(await task).json() for task in slow]

    assert in_process(local, crowd) == ("allow", (429, "overloaded"), [{"freed": True}] * 4)


def test_faults_are_errors_and_never_an_allow(local, home, monkeypatch):
    home.write_text("not a folder")
    guard = Guard("default", approver="interrupt", model=local.models)

    async def probe(client):
        risky = await client.post("/v1/decide", json=bash("git push --force"))
        monkeypatch.setattr(guard, "decide_case", lambda *_, **__: 1 / 0)
        crashed, turn = (
            await client.post("/v1/decide", json=bash("ls")),
            await client.post("/v1/turn", json={"conversation": 1}),
        )
        return risky.json()["action"], [
            response.status_code for response in (crashed, turn, await client.get("/health"))
        ]

    assert in_process(guard, probe) == ("deny", [500, 503, 503])


def test_a_bad_start_is_explained(url, home, monkeypatch):
    monkeypatch.delenv("GUARDRAIL_API_KEY", raising=False)
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", "")  # so that what `serve` sets is undone
    with patch("socket.create_server", side_effect=AssertionError), pytest.raises(GuardrailError, match="needs a key"):
        serve(host="0.0.0.0")
    with pytest.raises(GuardrailError, match="already in use"):
        serve(port=int(url.rpartition(":")[2]))
    home.write_text("not a folder")
    with pytest.raises(LogError):
        serve(port=0)
