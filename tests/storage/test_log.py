import json
import sqlite3
import subprocess
import sys
from concurrent.futures import wait
from contextlib import closing

import pytest
import structlog
from conftest import bash, call
from systems import is_private

from guardrail import Guard
from guardrail._util import threads


def test_a_row_holds_the_step_the_facts_and_the_verdict(logged, home):
    guard = Guard()
    verdict = guard.decide(bash("git reset --hard", agent="coder", conversation="c", call_id="7"))
    [row] = logged()
    assert {name: row[name] for name in ("agent", "conversation", "call_id", "arguments")} == {
        "agent": "coder",
        "conversation": "c",
        "call_id": "7",
        "arguments": {"command": "git reset --hard"},
    }
    assert row["facts"]["project"] == "/home/user/project"
    expected = verdict.model_dump(include={"id", "probabilities", "action", "decided_by", "enforced", "reason"})
    expected |= {"ran": False, "policy": guard.policy.identity, "model": guard.models.for_gate("risk").model.identity}
    assert {name: row["verdict"][name] for name in expected} == expected
    assert all(map(is_private, [home, *home.iterdir()]))


def test_events_go_to_the_hosts_structlog_and_otherwise_nowhere(capfd):
    Guard().decide(bash("ls"))
    assert capfd.readouterr() == ("", "")
    try:
        with structlog.testing.capture_logs() as events:
            Guard().decide(bash("ls"))
    finally:
        structlog.reset_defaults()
    assert [(event["event"], event["action"]) for event in events] == [("decision", "allow")]


def _block(home):
    home.write_text("a file, not a folder")


def _damage(home):
    home.mkdir()
    (home / "log.sqlite").write_text("not a database" * 100)


def _from_the_future(home):
    home.mkdir()
    sqlite3.connect(home / "log.sqlite").executescript("CREATE TABLE schema_version AS SELECT 99 AS version").close()


@pytest.mark.parametrize("fault", [_block, _damage, _from_the_future])
def test_without_a_log_only_confident_harmless_calls_run(home, ruled, policy, fault):
    fault(home)
    guard = ruled({"allow": {"command": "git push"}}, approver=lambda request: True)
    with pytest.warns(RuntimeWarning, match="log.sqlite"):
        assert guard.decide(bash("pytest -q", conversation="c")).action == "allow"
    for command in ("git push", "git reset --hard"):
        verdict = guard.decide(bash(command, conversation="c"))
        assert verdict.action == "deny"
        assert "log.sqlite" in verdict.reason
    assert Guard(policy("log: {required: true}")).decide(bash("pytest -q")).action == "deny"


def test_odd_values_are_logged(logged):
    Guard().decide(
        call("add", {"a": object(), "b": "\ud800", "c": {1: b"x", "k": 2}, "d": float("inf")}, conversation="\ud83d")
    )
    assert set(json.loads(json.dumps(logged()[0]["arguments"], allow_nan=False))) == {"a", "b", "c", "d"}


def test_unsure_decisions_and_an_audit_share_are_queued(policy, logged):
    Guard(policy("audit: 1")).decide(bash("ls"))
    guard = Guard(policy("audit: 0"))
    guard.decide(bash("ls"))
    guard.decide(bash("Get-ChildItem"))
    assert [row["verdict"]["queued"] for row in logged()] == ["audit", None, "unsure"]


def test_a_confident_ok_result_is_stored_as_a_hash_unless_it_is_audited(policy, logged):
    for audit in (0, 1):
        guard = Guard(policy(f"audit: {audit}"))
        guard.result("bash", {"command": "pytest"}, "24 passed in 1.10s", exit_code=0)
        guard.done("Run the tests.", "I ran the tests, and all of them pass.", last_result="24 passed in 1.10s")
    assert ["24 passed" in json.dumps(row) for row in logged()] == [False, False, True, True]
    assert len(logged()[0]["result_hash"]) == 16


def test_a_long_task_is_stored_once_and_goes_with_its_last_row(run, home, logged):
    guard, task = Guard(), "Tidy the code. " * 3600 + "Lastly, rest."
    for _ in range(3):
        guard.decide(bash("ls", task=task, conversation="c"))
        guard.decide(bash("ls", task="Yes", earlier_task=task, conversation="c"))
        guard.route(task, [{"name": "tidy"}], history=[task], conversation="c")
    first, second, third = logged()[-3:]
    assert [first["task"], second["earlier_task"], third["request"], *third["history"]] == [task] * 4
    assert guard.log.stored()[-1]["step"]["task"] == task
    with closing(sqlite3.connect(home / "log.sqlite")) as connection:
        assert "".join(connection.iterdump()).count("Lastly") == 4
        run("forget", "--conversation", "c")
        assert "Lastly" not in "".join(connection.iterdump())


def test_forget_leaves_no_trace_of_a_conversation(run, home, logged):
    guard = Guard(approver=lambda request: False)
    for name in ("gone", "kept"):
        guard.decide(bash(f"rm -rf ~/{name}-folder", conversation=name))
        guard.route("Hello", [{"name": f"{name}-tool"}], conversation=name)
    assert "Deleted 2 decisions" in run("forget", "--conversation", "gone").stdout
    assert [row["conversation"] for row in logged()] == ["kept", "kept"]
    stored = b"".join(file.read_bytes() for file in home.iterdir())
    assert (b"gone" in stored, b"kept-tool" in stored) == (False, True)
    assert run("forget").returncode == 2


def test_retention_deletes_old_decisions_and_spares_a_live_conversations_refusals(policy, logged, monkeypatch):
    start = threads.start
    monkeypatch.setattr(threads, "start", lambda work: wait([start(work)]).done.pop())
    guard = Guard(approver="interrupt")
    step = bash("git push --force", conversation="live")
    refused = guard.settle(step, guard.decide(step), approved=False)
    for verdict in (refused, guard.decide(bash("ls", conversation="old"))):
        guard.log.update(verdict.id, time="2020-01-01T00:00:00.000+00:00")
    keeping = Guard(policy("log: {keep_days: 30}"))
    keeping.decide(bash("pwd", conversation="live"))
    assert [row["arguments"]["command"] for row in logged()] == ["pwd"]
    assert keeping.decide(step).decided_by == "person"


def test_a_short_program_finishes_its_retention_before_it_ends(policy, logged):
    guard = Guard()
    guard.log.update(guard.decide(bash("ls")).id, time="2020-01-01T00:00:00.000+00:00")
    program = """
import sys, time, guardrail
from guardrail.storage import retention
delete = retention.delete_before
retention.delete_before = lambda *given: time.sleep(1) or delete(*given)
guardrail.Guard(sys.argv[1]).risk("bash", {"command": "pwd"})
"""
    subprocess.run([sys.executable, "-c", program, policy("log: {keep_days: 30}")], check=True)
    assert [row["arguments"]["command"] for row in logged()] == ["pwd"]


def test_an_absent_log_is_empty_but_a_wrong_address_is_an_error(run, policy):
    assert run("log").returncode == 0
    assert run("log", "--policy", policy("log: {url: 'postgresql://a@b@c:port/d'}")).returncode == 2


def test_a_result_of_very_many_rows_is_withheld_and_one_of_some_thousands_is_kept(logged):
    guard = Guard()
    for count in (2500, 50_000):
        guard.result("query", {}, [{"id": number} for number in range(count)])
    kept, withheld = (row["result"] for row in logged())
    assert (len(kept), withheld) == (2500, "[withheld: 50,000 items]")
