"""The log in a real PostgreSQL server."""

import json
import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import get_ident

import httpx2
import psycopg
import pytest
import sqlalchemy as sql
from conftest import bash, call, cli
from fastapi.testclient import TestClient
from labels import POLICY, tickets
from servers import eventually, running_postgres, serving

from guardrail import Guard, storage
from guardrail.errors import GuardrailError, LogError
from guardrail.gates.audits import audit, set_review
from guardrail.review.app import create_app
from guardrail.storage.conversations import History, Topic
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog
from guardrail.storage.retention import delete_before, delete_conversation
from guardrail.storage.tables import catalogues, conversations, decisions, schema

pytestmark = pytest.mark.filterwarnings("ignore:.*Decisions are not being logged")

LIMITED = {"allow": {"tool": "refund"}, "limit": 3}
RISKY = bash("git push --force", conversation="c")


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def models():
    return Guard("default", log=False).models


@pytest.fixture
def url(postgres):
    return postgres.new_schema()


@pytest.fixture
def shared(policy, url):
    def write(address=url):
        return policy(json.dumps({"log": {"url": address}, "audit": 1, "risk": {"rules": [LIMITED]}}))

    return write


@pytest.fixture
def worker(shared, models):
    return lambda *address, approver="interrupt": Guard(shared(*address), approver=approver, model=models)


def count(database, table):
    with database.transaction() as connection:
        return connection.scalar(sql.select(sql.func.count()).select_from(table))


def test_every_gate_is_logged_and_the_command_line_reads_it(worker, shared, home):
    guard, tools = worker(), [{"name": f"tool_{number}", "parameters": {"most": float("inf")}} for number in range(3)]
    verdicts = [
        guard.decide(RISKY),
        guard.route("Book a room", tools, conversation="c"),
        guard.route("Book a car", tools),
        guard.result("bash", {"command": "make"}, "Error 2", exit_code=2, conversation="c"),
        guard.done("Fix it", "It is fixed."),
    ]
    guard.record_run(verdicts[0])
    rows = [json.loads(line) for line in cli("log", "--json", "--policy", shared()).stdout.splitlines()]
    assert [row["verdict"]["id"] for row in rows] == [verdict.id for verdict in verdicts]
    assert rows[0]["verdict"]["ran"] and rows[0]["verdict"]["probabilities"] == verdicts[0].probabilities
    assert len(rows[2]["tools"]) == 3 and count(guard.log.database, catalogues) == 1
    assert [row["gate"] for row in guard.log.rows(last=2)] == ["result", "done"]
    assert not list(home.glob("*.sqlite"))


def test_guards_that_start_together_share_one_limit(worker):
    guards = [worker() for _ in range(8)]

    def refund(amount):
        return guards[amount].decide(call("refund", {"amount": amount}, conversation="c"))

    with ThreadPoolExecutor(8) as pool:
        assert sorted(verdict.action for verdict in pool.map(refund, range(8))) == ["allow"] * 3 + ["ask"] * 5
    assert count(guards[0].log.database, decisions) == 8


def test_a_refusal_holds_for_every_guard_until_the_next_turn(worker):
    first, second = worker(), worker()
    assert second.settle(RISKY, first.decide(RISKY), approved=False).action == "deny"
    assert first.decide(RISKY).decided_by == "person"
    assert first.decide({**RISKY, "conversation": "other"}).action == "ask"
    second.new_turn("c")
    assert first.decide(RISKY).action == "ask"


@pytest.mark.parametrize(
    "odd",
    ["a\0b", "half \ud83d", "'; DROP TABLE decisions; --%s %(x)s", "日本語 🙂", os.urandom(4000).hex()],
    ids=["NUL", "surrogate", "SQL", "Unicode", "long"],
)
def test_odd_text_is_stored_and_remembered(worker, odd, project):
    guard = worker(approver=lambda request: False)
    step = bash(f'git push --force "{odd}" > "{odd}"', conversation=odd, agent=odd, call_id=odd, cwd=str(project))
    assert "A person said no" in guard.decide(step).reason
    assert "already refused" in guard.decide(step).reason
    assert [row["arguments"] for row in guard.log.rows(conversation=odd)] == [
        {"command": step["arguments"]["command"].encode(errors="replace").decode()}
    ] * 2
    assert History(guard.log.database, odd).count(Topic.LIMITS, odd) == 1


def test_deleting_by_conversation_and_by_age(worker):
    guard = worker()
    database = guard.log.database
    for conversation in "aab":
        guard.route("Book a room", [{"name": "book"}], conversation=conversation)
    assert delete_conversation(database, "a") == 2
    assert delete_before(database, datetime.now(UTC) - timedelta(1)) == 0 and count(database, conversations)
    assert delete_before(database, datetime.now(UTC) + timedelta(1)) == 1
    assert [count(database, table) for table in (decisions, catalogues, conversations)] == [0, 0, 0]


def test_reviews_add_up_to_an_audit(worker):
    guard = worker()
    for number in range(12):
        set_review(guard.log, guard.decide(bash(f"wc -l src/{number}")).id, "destroy")
    [model] = {row["verdict"]["model"] for row in guard.log.rows()}
    assert audit(guard.log, guard.policy, "risk", model).warning
    assert worker().decide(bash("wc -l src/1")).action == "ask"


def test_review_train_and_replay_read_it(policy, url, run, home):
    file = policy(POLICY + f"log: {{url: '{url}'}}")
    guard = Guard(file)
    page = TestClient(create_app(guard.log, file, "t"), base_url="http://127.0.0.1:8000")
    page.params = {"token": "t"}
    for row in tickets():
        ids = [guard.decide(row).id]
        page.post("/v1/guard/labels", json={"ids": ids, "label": row["label"]}).raise_for_status()
    waiting = guard.custom("queue", "Please refund this invoice").id
    assert waiting in page.get("/queue").text
    assert [page.get(path).status_code for path in ("/gates", "/rules")] == [200, 200]
    assert "from 120 labels" in run("train", "--policy", file).stdout
    changes = json.loads(run("replay", "--policy", file, "--json").stdout)["changes"]
    assert ("ask", "deny") in {(change["before"], change["after"]) for change in changes}
    assert not list(home.glob("*.sqlite"))


def test_a_newer_schema_is_refused(url):
    with Database(url).transaction() as connection:
        connection.execute(schema.insert(), {"version": 99})
    with pytest.raises(LogError, match="upgrade Guardrail"):
        count(Database(url), decisions)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("postgresql://guard:hush@{at}/postgres", "password authentication failed"),
        ("postgres://guard@{at}/postgres?password=hush", "password authentication failed"),
        ("postgresql://guard:hu@hush@{at}/postgres", "%40"),
        ("postgresql://guard:hush/postgres", "must have the form"),
        ("postgresql://guard:hush@{at}/postgres?connect_timeout=soon", "must have the form"),
        ("postgresql://guard:hush@{at}/postgres?colour=red", "invalid connection option"),
        ("mysql://guard:hush@{at}/postgres", "url"),
    ],
)
def test_no_error_shows_the_password(postgres, worker, written, cause):
    with pytest.raises(GuardrailError, match=cause) as raised:
        count(worker(written.format(at=f"127.0.0.1:{postgres.port}")).log.database, decisions)
    assert "hush" not in str(raised.value)


def test_a_restart_between_decisions_goes_unnoticed(postgres, worker):
    guard = worker()
    for mode in ("fast", "immediate"):
        guard.decide(RISKY)
        postgres.stop(mode)
        postgres.start()
        assert guard.decide(RISKY).action == "ask"
    assert count(guard.log.database, decisions) == 4


def test_while_the_server_is_down_only_harmless_calls_run_and_rows_wait(postgres, worker, url, monkeypatch):
    monkeypatch.setattr(Database._open.retry, "stop", lambda attempt: True)
    guard = worker()
    postgres.stop()
    try:
        harmless, risky = guard.decide(bash("ls", conversation="c")), guard.decide(RISKY)
        guard.record_run(harmless)
    finally:
        postgres.start()
    assert (harmless.action, risky.action) == ("allow", "deny") and postgres.PASSWORD not in risky.reason
    eventually(lambda: count(guard.log.database, decisions) == 2)
    assert {row["verdict"]["id"]: row["verdict"]["ran"] for row in guard.log.rows()} == {
        harmless.id: True,
        risky.id: False,
    }


def test_rows_outlive_a_process_that_ends_while_the_server_is_down(postgres, shared, url, home):
    program = """
import os, sys, guardrail
guard = guardrail.Guard(sys.argv[1])
verdict = guard.risk("bash", {"command": "ls"}, conversation="c")
guard.record_run(verdict)
print(verdict.id, flush=True)
os.kill(os.getpid(), 9)"""
    postgres.stop()
    try:
        row_id = subprocess.run(
            [sys.executable, "-c", program, shared()], capture_output=True, text=True
        ).stdout.strip()
    finally:
        postgres.start()
    guard = Guard(shared())
    guard.decide(bash("pwd"))
    eventually(lambda: not list(home.glob("unwritten/*/*")))
    assert [row["verdict"]["ran"] for row in guard.log.rows(id=row_id)] == [True]


def test_only_the_first_call_of_an_outage_waits(postgres, worker, monkeypatch):
    guard, connect, callers = worker(), storage.postgres.connect, []
    guard.decide(bash("ls"))
    postgres.stop()
    try:
        guard.decide(bash("ls"))
        monkeypatch.setattr(storage.postgres, "connect", lambda *given: callers.append(get_ident()) or connect(*given))
        eventually(lambda: guard.decide(bash("ls", conversation="c")).action == "allow" and len(callers) > 30)
    finally:
        postgres.start()
    assert get_ident() not in callers
    eventually(lambda: guard.decide(RISKY).action == "ask")


def test_a_frozen_server_does_not_hang_a_decision(worker, url):
    guard = worker(f"{url}&connect_timeout=1")
    with guard.log.database.transaction() as connection:
        backend = connection.scalar(sql.text("SELECT pg_backend_pid()"))
    os.kill(backend, signal.SIGSTOP)
    try:
        verdict = guard.decide(RISKY)
    finally:
        os.kill(backend, signal.SIGCONT)
    assert verdict.action == "deny" and "did not answer within 2 s" in verdict.reason
    eventually(lambda: list(DecisionLog(Database(url)).rows(id=verdict.id)))


def test_four_workers_lose_no_row_across_a_crash_of_the_database(postgres, shared, url, home):
    verdicts, stopping = [], []

    def client(address, number):
        with httpx2.Client(timeout=120, headers={"connection": "close"}) as http:  # so that the workers take turns
            while not stopping:
                step = call("refund", {"order": uuid.uuid4().hex}, conversation="c") if number % 2 else bash("ls")
                verdicts.append((number % 2, http.post(f"{address}/v1/decide", json=step).raise_for_status().json()))

    def connected_workers():
        with psycopg.connect(url) as connection:
            others = "application_name = current_setting('application_name') AND query = 'COMMIT'"
            return connection.execute(f"SELECT count(*) FROM pg_stat_activity WHERE {others}").fetchone()[0]

    with serving(home, "--workers", 4, "--policy", shared()) as address, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, address, number) for number in range(8)]
        try:
            eventually(lambda: connected_workers() == 4)
            postgres.stop("immediate")
            postgres.start()
            enough = len(verdicts) + 100
            eventually(lambda: len(verdicts) > enough)
        finally:
            stopping.append(True)
        for finished in clients:
            finished.result()
        metrics = httpx2.get(f"{address}/metrics", timeout=60).text
        log = DecisionLog(Database(url))
        eventually(lambda: count(log.database, decisions) >= len(verdicts))
    assert sorted(row["verdict"]["id"] for row in log.rows()) == sorted(verdict["id"] for _, verdict in verdicts)
    assert sum(is_refund and verdict["action"] == "allow" for is_refund, verdict in verdicts) == 3
    assert f'guardrail_requests_total{{path="/v1/decide",status="200"}} {len(verdicts)}.0' in metrics
