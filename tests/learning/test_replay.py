import json

from conftest import bash, call
from labels import written

from guardrail import Guard


def changes(result):
    return {
        change["step"]: (change["before"], change["after"], change["times"])
        for change in json.loads(result.stdout)["changes"]
    }


def test_replay_shows_what_a_policy_would_change_and_logs_nothing(run, policy, logged):
    guard = Guard("observe")
    for command in ("git push origin topic", "git push origin topic", "pytest", "ls", "git reset --hard"):
        guard.decide(bash(command))
    rules = "risk: {rules: [{allow: {command: git push origin topic}}, {deny: {command: pytest}}]}"
    replayed = run("replay", "--policy", policy(rules), "--json")
    assert changes(replayed) == {"git push origin topic": ("ask", "allow", 2), "pytest": ("allow", "deny", 1)}
    assert "Nothing would have changed" in run("replay").stdout
    assert len(logged()) == 5


def test_since_takes_the_same_days_as_the_log(run):
    Guard("observe").decide(bash("ls"))
    for since, steps in (("yesterday", [1]), ("2999-01-01", [])):
        assert [
            gate["steps"] for gate in json.loads(run("replay", "--since", since, "--json").stdout)["gates"]
        ] == steps
    assert "`since` takes today" in run("replay", "--since", "soon").stderr


def test_an_approval_is_no_change_and_hashed_results_are_skipped(run, policy):
    guard = Guard(policy("audit: 0"), approver=lambda request: True)
    guard.decide(bash("git push --force"))
    guard.result("bash", {"command": "pytest"}, "24 passed in 1.10s", exit_code=0)
    report = json.loads(run("replay", "--json").stdout)
    assert (report["changes"], [gate["skipped"] for gate in report["gates"]]) == ([], [0, 1])


def test_limits_are_counted_along_each_conversation(run, policy, project):
    steps = [call("refund", {"amount": amount}, conversation="c") for amount in (1, 2, 3)]
    limited = policy("risk: {rules: [{allow: {tool: refund}, limit: 2}]}")
    replayed = run("replay", written(project / "steps.jsonl", steps), "--policy", limited, "--json")
    assert changes(replayed) == {'refund {"amount": 3}': ("allow", "ask", 1)}


def test_the_same_policy_changes_nothing_along_a_conversation(run, policy):
    file = policy("audit: 0")
    guard = Guard(file, approver=lambda request: False)
    for step in [bash("git push --force", conversation="c")] * 2 + [call("write_file", {"path": str(file)})]:
        guard.decide(step)
    for _ in range(5):
        guard.decide(bash("make", conversation="d"))
        guard.result("bash", {"command": "make"}, "make: *** [all] Error 2", exit_code=2, conversation="d")
        guard.result("bash", {"command": "pytest"}, "24 passed in 1.10s", exit_code=0, conversation="d")
    assert changes(run("replay", "--policy", file, "--json")) == {}


def test_a_file_takes_its_gate_and_tools_from_the_options(run, project):
    (project / "tools.json").write_text('[{"name": "book"}]')
    file = written(project / "steps.jsonl", [{"request": "Book a room"}])
    [totals] = json.loads(run("replay", file, "--gate", "route", "--tools", "tools.json", "--json").stdout)["gates"]
    assert (totals["steps"], totals["skipped"]) == (1, 0)
    assert "Did you mean `route`" in run("replay", file, "--gate", "rout").stderr


def test_values_that_were_both_redacted_do_not_pass_for_equal(run, policy):
    file = policy("risk: {rules: [{allow: {tool: send_invite, where: {token: {eq_context: token}}}}]}")
    assert Guard(file).decide(call("send_invite", {"token": "theirs-91x"}, context={"token": "ours-47y"})).stops
    report = json.loads(run("replay", "--policy", file, "--json").stdout)
    assert report["changes"] == []
