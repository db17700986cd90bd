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


def test_init_drafts_a_rule_per_tool_and_test_runs_the_policys_tests(project):
    tools = [
        {"name": "get_order", "description": "Look up an order."},
        {"type": "function", "function": {"name": "refund: all\n", "description": "Refund an order."}},
        {"name": "bash", "inputSchema": {"properties": {"command": {}}}},
    ]
    (project / "tools.json").write_text(json.dumps(tools))
    assert cli("init", "--tools", "tools.json").returncode == 0
    drafted = [(rule.action, rule.match.tool) for rule in Guard().policy.risk.rules if rule.match.tool]
    assert drafted == [("allow", "get_order"), ("ask", "refund: all\n")]
    assert "2 of 2 tests passed" in cli("test").stdout
    with (project / "guardrail.yaml").open("a") as policy:
        policy.write("  - {command: ls, expect: deny}\n")
    assert cli("test").returncode == 1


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
