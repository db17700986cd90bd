import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import structlog
from conftest import bash, call

from guardrail import Guard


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
    assert {file.stat().st_mode & 0o077 for file in [home, *home.iterdir()]} == {0}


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


def test_processes_and_threads_share_one_new_log(logged):
    program = (
        f"from guardrail import Guard\ng = Guard()\nfor _ in range(25): g.decide({bash('ls', conversation='c')!r})"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    guard = Guard()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(guard.decide, [bash("ls", conversation="c")] * 25))
    assert [process.wait() for process in processes] == [0] * 3
    assert len(logged()) == 100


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
