"""A running guard follows its policy's file."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest
from conftest import bash, call
from servers import eventually, running_postgres, serving
from systems import needs_symlinks, run_git

from guardrail import Guard
from guardrail.policy import watch
from guardrail.session import Session

PUSH, TESTS = bash("git push --force"), bash("pytest -q")
LOOSE = {"risk": {"rules": [{"allow": {"command": "git push ..."}}, {"deny": {"command": "pytest ..."}}]}}
WITH_AND_WITHOUT_A_LOG = pytest.mark.parametrize("log", [True, False])


@pytest.fixture
def pass_two_seconds(monkeypatch):
    """Moves the watch's clocks on, after a real pause that keeps files' times apart from the log's."""
    ahead = [0.0]
    monkeypatch.setattr(watch, "time", SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + ahead[0]))

    def wait():
        time.sleep(0.25)
        ahead[0] += 1.75

    return wait


@pytest.fixture
def file(project):
    (project / "guardrail.yaml").write_text("version: 1")
    return project / "guardrail.yaml"


@pytest.fixture
def edit(file, pass_two_seconds):
    def write(policy):
        time.sleep(0.03)
        file.write_text(policy if isinstance(policy, str) else json.dumps(policy))
        pass_two_seconds()

    return write


def actions(guard, *steps):
    return [guard.rehearse(step).action for step in steps or (PUSH, TESTS)]


@WITH_AND_WITHOUT_A_LOG
def test_an_edit_is_in_force_within_two_seconds_whatever_else_the_agent_does(edit, project, log):
    guard, fixed = Guard(log=log), Guard(reload=False)
    here = {"cwd": str(project), "conversation": "c"}
    done = {"tool": "bash", "arguments": {"command": "pytest -q"}, "call_id": "1", **here}
    others = [bash("ls", **here), call("get_order", {"id": "A1"}, **here), TESTS, {"gate": "risk", **done}]
    assert [guard.decide(step).action for step in others] == ["allow"] * 4
    guard.result(**done, result="3 passed")
    assert guard.decide(bash("git push --force", **here)).stops
    edit(LOOSE)
    assert actions(guard) == ["allow", "deny"] and guard.policy_problem is None
    assert actions(fixed) == ["ask", "allow"]


def test_new_gates_and_redaction_apply_and_a_step_under_way_keeps_its_gate(edit, logged):
    guard = Guard()
    question = {"type": "noul", "instructions": "Is it about money?"}
    edit({"gates": {"money": {"question": question}}, "log": {"redact": {"fields": ["pin"]}}})
    step = Session(guard).step("money", state={"pin": "4711"})
    guard.decide(step)
    assert logged()[0]["state"] == {"pin": "[redacted]"} and logged()[0]["verdict"]["policy"] == guard.policy.identity
    edit("version: 1")
    assert "money" not in guard.policy.gate_names and guard.decide(step).gate == "money"


@pytest.mark.parametrize("approver", ["callable", "inbox"])
def test_a_yes_yields_to_a_deny_that_is_added_while_the_call_blocks(edit, approver):
    def deny_it(request=None):
        edit({"risk": {"rules": [{"deny": {"command": "git push ..."}}]}})
        return True

    guard = Guard(approver="inbox" if approver == "inbox" else deny_it)
    with ThreadPoolExecutor(1) as pool:
        deciding = pool.submit(guard.decide, PUSH)
        if approver == "inbox":
            eventually(guard.inbox.waiting)
            guard.inbox.answer(guard.inbox.waiting()[0].id, approved=deny_it(), by="ops")
    assert (deciding.result().action, deciding.result().decided_by) == ("deny", "rule")


BROKEN = ["risk: [", "", "risk: {ruls: []}", "model: no-such-folder", "log: {url: 'postgresql://127.0.0.1:1/x'}", None]


@pytest.mark.parametrize("broken", BROKEN)
def test_a_broken_edit_keeps_the_last_good_policy_and_says_so_once(edit, file, pass_two_seconds, broken):
    guard = Guard()
    edit(LOOSE)
    assert actions(guard) == ["allow", "deny"]
    edit(broken or "")
    if broken is None:
        file.unlink()
    with pytest.warns(RuntimeWarning, match="guardrail.yaml .* last good one stays in force") as warned:
        for _ in range(2):
            pass_two_seconds()
            assert actions(guard) == ["allow", "deny"]
    assert len(warned) == 1 and guard.policy_problem == str(warned[0].message)
    edit("version: 1")
    assert actions(guard) == ["ask", "allow"] and guard.policy_problem is None


@pytest.fixture
def git(project, file):
    """A repository whose branch `loose` has another policy."""

    def run(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        run_git("-C", project, *identity, *arguments)

    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "a"], ["switch", "-c", "loose"]):
        run(*command)
    file.write_text(json.dumps(LOOSE | {"mode": "observe", "approver": {"webhook": "http://127.0.0.1:1/"}}))
    run("commit", "-am", "b")
    run("switch", "main")
    return run


@WITH_AND_WITHOUT_A_LOG
def test_a_change_by_an_allowed_call_only_tightens_until_a_restart(git, project, edit, pass_two_seconds, log):
    guard, other_worker = Guard(log=log), Guard()
    switch = {"tool": "bash", "arguments": {"command": "git switch loose"}, "cwd": str(project), "conversation": "c"}
    assert guard.risk(**switch).action == "allow"
    git("switch", "loose")
    guard.result(**switch, result="Switched to branch 'loose'")
    pass_two_seconds()
    for each in (guard, other_worker) if log else [guard]:
        with pytest.warns(RuntimeWarning, match="agent's call `git switch loose`"):
            assert actions(each) == ["ask", "deny"]
        assert (each.policy.mode, each.policy.approver.webhook) == ("enforce", None)

    edit(LOOSE)
    with pytest.warns(RuntimeWarning, match="restarted"):
        assert actions(guard) == ["ask", "deny"]
    assert actions(Guard()) == ["allow", "deny"]
    edit("version: 1")
    assert guard.policy_problem is None


@pytest.mark.filterwarnings("ignore:The policy")
@pytest.mark.parametrize(
    "step",
    [bash("make setup"), call("git_checkout", {"branch": "x"}), bash("git -C PROJECT pull", cwd="/home/user/other")],
)
@WITH_AND_WITHOUT_A_LOG
def test_any_call_that_was_let_through_near_the_file_is_suspected(edit, project, step, log):
    edit({"risk": {"rules": [{"ask": {"tool": "*"}}]}})
    guard = Guard(approver=lambda request: True, log=log)
    folder = project.as_posix()
    step = json.loads(json.dumps(step).replace("/home/user/project", folder).replace("PROJECT", folder))
    assert guard.decide(step).action == "allow"
    edit(LOOSE)
    assert actions(guard) == ["ask", "deny"]


@pytest.mark.filterwarnings("ignore:The policy")
def test_an_ask_rule_that_the_agent_brings_does_not_soften_a_denied_effect(edit, project):
    edit({"risk": {"actions": {"destroy": "deny"}}})
    guard = Guard()
    guard.decide(bash("git switch other", cwd=str(project)))
    edit({"risk": {"rules": [{"ask": {"tool": "*"}}]}})
    assert actions(guard) == ["deny", "ask"]


def test_workers_that_share_postgresql_agree_on_who_changed_the_file(edit, project):
    with running_postgres() as server:
        edit(shared := {"log": {"url": server.new_schema()}})
        first, second = Guard(), Guard()
        first.decide(bash("git switch other", cwd=str(project)))
        edit(shared | LOOSE)
        with pytest.warns(RuntimeWarning, match="agent's call `git switch other`"):
            assert actions(second) == ["ask", "deny"]


@needs_symlinks
def test_a_swapped_link_is_followed(project, tmp_path, pass_two_seconds):
    for name, policy in {"a": {"version": 1}, "b": LOOSE}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "policy.yaml").write_text(json.dumps(policy))
        (tmp_path / f"link-{name}").symlink_to(name)
    guard = Guard(tmp_path / "link-a" / "policy.yaml")
    os.replace(tmp_path / "link-b", tmp_path / "link-a")
    pass_two_seconds()
    assert actions(guard) == ["allow", "deny"]


def test_serve_follows_the_file_and_reports_a_broken_one(home, file):
    with serving(home, "--policy", file) as url, httpx2.Client(base_url=url, timeout=120) as http:
        assert http.post("/v1/decide", json=PUSH).json()["action"] == "ask"
        file.write_text(json.dumps(LOOSE))
        time.sleep(2)
        assert http.post("/v1/decide", json=TESTS).json()["action"] == "deny"
        file.write_text("risk: [")
        eventually(lambda: http.get("/health").json() == {"status": "ok", "policy": "not applied"})
        assert http.post("/v1/decide", json=TESTS).json()["action"] == "deny"
