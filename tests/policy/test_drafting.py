import json

import pytest
from conftest import call

from guardrail import Guard


def tool(name, description, **types):
    properties = {parameter: {"type": kind} for parameter, kind in types.items()}
    return {"name": name, "description": description, "inputSchema": {"properties": properties}}


TOOLS = [
    tool("get_order", "Look up an order.", order_id="string"),
    tool("refund: all\n", "Refund an order.", order_id="integer", amount="number"),
    tool("delete_comment", "Delete a comment.", comment_id="integer"),
    tool("get_deployment_release", "Get the release that was pushed and deployed.", release_id="integer"),
    tool("read_multiple_files", "Read several files.", paths="array"),
    tool("move_file", "Move or rename a file.", source="string", destination="string"),
    tool("browser_navigate", "Navigate to a URL.", url="string"),
    tool("bash", "", command="string"),
]


@pytest.fixture
def drafted(run, project):
    (project / "tools.json").write_text(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"tools": TOOLS}}))
    assert run("init", "--tools", "tools.json").returncode == 0
    return project / "guardrail.yaml"


def test_a_tool_gets_a_rule_only_where_its_name_decides(drafted):
    actions = {rule.match.tool: rule.action for rule in Guard().policy.risk.rules if rule.match.tool}
    assert actions.pop("get_deployment_release", None) != "ask"
    assert actions == {"get_order": "allow", "refund: all\n": "ask", "delete_comment": "ask"}
    bounds = [line for line in drafted.read_text().splitlines() if "lte" in line and "# or" in line]
    assert len(bounds) == 1 and "where: {amount: {gt: 0, lte: 100}}" in bounds[0]


def test_a_draft_allows_nothing_that_the_default_stops(drafted):
    default, guard = Guard("default", log=False), Guard(log=False)
    steps = [
        call("read_multiple_files", {"paths": ["README.md", ".env"]}),
        call("move_file", {"source": "a", "destination": "/etc/hosts"}),
        call("get_order", {"order_id": "A1", "command": "rm -rf ~"}),
    ]
    assert [each.decide(step).action for step in steps for each in (default, guard)] == ["ask"] * 6
    assert guard.decide(call("get_order", {"order_id": "A1"})).action == "allow"
    assert guard.decide(call("get_order", {"order_id": "A1", "then": "cancel"})).action == "ask"


def test_test_runs_the_policys_tests(drafted, run):
    assert "2 of 2 tests passed" in run("test").stdout
    drafted.write_text(drafted.read_text() + "  - {command: ls, expect: deny}\n")
    assert run("test").returncode == 1
