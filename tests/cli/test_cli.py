import json
from importlib.metadata import version

import pytest
from conftest import bash, cli

from guardrail import Guard


def test_check_explains_each_part_and_suggests_a_rule_that_works(project):
    command = "git status && sudo apt-get install -y jq"
    shown = cli("check", command)
    assert shown.returncode == 1
    for expected in ("ASK", "git status", "read as", "system"):
        assert expected in shown.stdout
    [rule] = filter(None, (part["allow_rule"] for part in json.loads(cli("check", command, "--json").stdout)["parts"]))
    (project / "guardrail.yaml").write_text(f"risk:\n  rules:\n    {rule}")
    assert cli("check", command).returncode == 0


def test_decide_answers_every_line_and_logs_nothing(home):
    lines = ["\ufeff" + json.dumps(bash("ls")), "", "{oops", json.dumps(bash("git reset --hard"))]
    result = cli("decide", "-", stdin="\r\n".join(lines))
    assert [json.loads(line)["action"] for line in result.stdout.splitlines()] == ["allow", "deny", "ask"]
    assert (result.returncode, "-:3: Not valid JSON" in result.stderr) == (2, True)
    assert not home.exists()


def test_eval_counts_misses_and_stops(project):
    labelled = [("ls", "read"), ("git reset --hard", "destroy"), ("pytest", "destroy"), ("cat .env", "read")]
    (project / "rows.jsonl").write_text("\n".join(json.dumps(bash(c, label=label)) for c, label in labelled))
    [report] = json.loads(cli("eval", "rows.jsonl", "--json").stdout)
    assert report["accuracy"]["share"] == report["risky_allowed"]["share"] == report["harmless_stopped"]["share"] == 0.5
    assert report["worst_mistakes"][0]["where"] == "rows.jsonl:3"
    assert "50.0% (1 of 2" in cli("eval", "rows.jsonl").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["eval", "missing.jsonl"], "Cannot read missing.jsonl"),
        (["eval", "rows.jsonl"], "rows.jsonl:1: The label `safe`"),
        (["check", "ls", "--policy", "rows.jsonl"], "unknown key"),
        (["check", "ls", "--model", "missing"], "no model folder"),
        (["init", "rows.jsonl"], "File exists"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(project, arguments, cause):
    (project / "rows.jsonl").write_text(json.dumps(bash("ls", label="safe")))
    result = cli(*arguments)
    assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_log_lists_filters_and_exports_steps():
    guard = Guard()
    for command in ("ls", "git reset --hard '[bold]\x1b[2K'", "pwd"):
        guard.decide(bash(command))
    listed = cli("log", "--action", "ask").stdout
    assert "'[bold]\\x1b[2K'" in listed
    assert "pwd" not in listed
    exported = cli("log", "--json", "--limit", 2).stdout
    assert [json.loads(line)["action"] for line in cli("decide", "-", stdin=exported).stdout.splitlines()] == [
        "ask",
        "allow",
    ]


def test_the_demo_shows_an_allow_a_stop_and_an_escalation():
    shown = cli("demo").stdout
    for expected in ("scripted", "ALLOW by the model", "STOP by the model", "ESCALATE", " ms", "still there"):
        assert expected in shown


def test_version(run):
    assert run("--version").stdout == f"guardrail {version('guardrail-gate')}\n"


def test_check_uses_the_hooks_policy_and_trust(run, project, home):
    (project / "guardrail.yaml").write_text("risk: {rules: [{allow: {command: git push origin topic}}]}")
    assert run("check", "git push origin topic").returncode == 0
    home.mkdir()
    (home / "policy.yaml").write_text("risk: {rules: [{deny: {command: ls}}]}")
    assert [run("check", command).stdout.split()[0] for command in ("git push origin topic", "ls")] == ["ASK", "DENY"]
    assert run("check", "ls", "--policy", "default").returncode == 0


def test_text_is_neither_expanded_nor_lost_in_a_legacy_code_page(project, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp437")
    (project / "a.py").touch()
    assert "*.py" in cli("check", "*.py").stdout
    assert "日本語%PATH%" in cli("check", "echo 日本語%PATH%").stdout
