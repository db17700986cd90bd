"""The approval record, through `Guard`. The conformance suite shows it in each host."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import call
from servers import running_postgres

from guardrail import Guard
from guardrail.errors import LogError
from guardrail.escalation.person import Answer
from guardrail.session import Call, Session
from guardrail.storage.retention import delete_conversation
from guardrail.verdict import Cause

RULES = "risk: {rules: [{ask: {tool: refund}}]}"
STEP = call("refund", {"amount": 900}, conversation="c", call_id="1")


@pytest.fixture(params=[True, False], ids=["logged", "in memory"])
def guard(request, policy):
    return Guard(policy(RULES), approver="interrupt", log=request.param)


@pytest.mark.parametrize(
    "change",
    [{"arguments": {"amount": 90000}}, {"tool": "pay"}, {"conversation": "d"}, {"call_id": "2"}, {"cwd": "/srv"}],
)
def test_a_yes_is_bound_to_its_step(guard, change):
    asked = guard.decide(STEP)
    moved = guard.settle(STEP | change, asked, approved=True)
    assert (moved.action, moved.cause) == ("deny", Cause.OTHER_STEP)
    assert guard.settle(STEP, asked, approved=True).action == "allow"


def test_of_many_threads_one_uses_a_yes(guard):
    asked = guard.decide(STEP)
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda _: guard.settle(STEP, asked, approved=True), range(8)))
    assert sorted((v.action, v.cause is Cause.USED) for v in verdicts) == [("allow", False)] + [("deny", True)] * 7


def test_a_no_cannot_be_turned_into_a_yes(guard):
    asked = guard.decide(STEP)
    verdicts = [guard.settle(STEP, asked, approved=approved, note="Too much.") for approved in (False, True)]
    assert [(v.action, v.reason.endswith("They said: Too much.")) for v in verdicts] == [("deny", True)] * 2


def test_a_no_outlasts_a_parallel_ask_that_goes_unanswered(policy):
    def approver(request):
        if request.step.call_id == "2":
            return False
        guard.decide(STEP | {"call_id": "2"})
        raise TimeoutError

    guard = Guard(policy(RULES), approver=approver)
    assert guard.decide(STEP).action == "ask"
    assert guard.decide(STEP | {"call_id": "3"}).cause is Cause.REFUSED


def test_an_approved_call_does_not_run_if_its_budget_cannot_be_counted(policy, monkeypatch):
    def fail(*arguments, **options):
        raise LogError("The log is locked")

    rules = "risk: {rules: [{allow: {tool: refund}, budget: {sum: amount, max: 100}}]}"
    asked = (guard := Guard(policy(rules), approver="interrupt")).decide(STEP)
    monkeypatch.setattr(guard.ledger.budgets, "take", fail)
    verdict = guard.settle(STEP, asked, approved=True)
    assert (verdict.action, verdict.cause) == ("deny", Cause.FAULT)


def test_an_ask_expires_as_the_policy_says(policy):
    guard = Guard(policy(f"approver: {{expires: 0.000001}}\n{RULES}"), approver="interrupt")
    asked = guard.decide(STEP)
    assert (guard.asks.waiting(), guard.settle(STEP, asked, approved=True).cause) == ([], Cause.EXPIRED)


def test_a_reuse_has_a_row_of_its_own(policy, logged):
    guard = Guard(policy(RULES), approver="interrupt")
    asked = guard.decide(STEP)
    guard.record_run(guard.settle(STEP, asked, approved=True))
    guard.settle(STEP, asked, approved=True)
    rows = [(row["verdict"]["action"], row["verdict"]["cause"], row["verdict"]["ran"]) for row in logged()]
    assert rows == [("allow", "rule", True), ("deny", "used", False)]


def test_another_process_lists_and_answers_an_ask(policy):
    def process():
        return Guard(policy(RULES), approver="interrupt")

    refund = Call("refund", {"amount": 900, "password": "hunter2hunter2"}, "1")
    assert Session(process(), conversation="c").admit(refund).waits
    inbox = process()
    [record] = inbox.asks.waiting()
    assert inbox.recorder.row(record.id)["arguments"]["amount"] == 900
    assert "hunter2" not in str([record, inbox.recorder.row(record.id)])
    assert inbox.asks.approve(record, Answer(approved=True, by="support desk", note="Checked the order."))
    assert Session(process(), conversation="c").resume_call(refund, approved=False).verdict.action == "allow"
    [used] = inbox.asks.get(record.id)
    assert (used.state, used.answered_by, used.note) == ("used", "support desk", "Checked the order.")


def test_a_callable_approver_answers_the_same_record(policy):
    seen = []
    guard = Guard(policy(RULES), approver=lambda request: seen.extend(guard.asks.waiting()) or True)
    verdict = guard.decide(STEP)
    assert (verdict.action, [record.id for record in seen], guard.asks.waiting()) == ("allow", [verdict.id], [])


def test_forgetting_a_conversation_takes_its_asks(policy):
    guard = Guard(policy(RULES), approver="interrupt")
    asked = guard.decide(STEP)
    delete_conversation(guard.log.database, "c")
    assert guard.settle(STEP, asked, approved=True).action == "deny"


def test_a_gate_that_fails_to_prepare_asks(monkeypatch):
    monkeypatch.setattr("guardrail.gates.risk.gate.RiskGate.prepare", lambda *_: 1 / 0)
    verdict = Guard(approver="interrupt").decide(call("bash", {"command": "ls"}))
    assert (verdict.action, verdict.cause) == ("ask", Cause.FAULT)


def test_on_postgresql_one_of_many_workers_uses_a_yes(policy):
    with running_postgres() as server:
        file = policy(f"log: {{url: '{server.new_schema()}'}}\n{RULES}")
        first = Guard(file, approver="interrupt")
        workers = [Guard(file, approver="interrupt", model=first.models) for _ in range(6)]
        asked = first.decide(STEP)
        with ThreadPoolExecutor(6) as pool:
            verdicts = list(pool.map(lambda worker: worker.settle(STEP, asked, approved=True), workers))
    assert sorted((v.action, v.cause is Cause.USED) for v in verdicts) == [("allow", False)] + [("deny", True)] * 5
