"""`guardrail test`."""

import json
import re
from pathlib import Path

import pytest

SUPPORT = Path(__file__).parents[2] / "examples" / "support"
LIMITED = """
    risk: {rules: [{allow: {tool: refund}, limit: 1, budget: {max: 2, window: 1h}}]}
    tests:
      - {tool: refund, arguments: {order: 1}, expect: allow}
      - name: Twice
        steps:
          - {tool: refund, arguments: {order: 1}}
          - {tool: refund, arguments: {order: 2}, expect: ask, approve: true}
          - {conversation: other, tool: refund, arguments: {order: 3}, expect: %s}
          - wait: 1h
          - {tool: refund, arguments: {order: 3}}
"""


def test_the_support_agents_policy_passes_its_tests_and_fits_its_tools(run):
    done = run("test", SUPPORT / "guardrail.yaml", "--tools", SUPPORT / "tools.json")
    assert (done.returncode, done.stdout) == (0, f"{SUPPORT / 'guardrail.yaml'} is valid. 4 of 4 tests passed.\n")


def test_the_conversation_in_the_docs_passes(run, policy):
    blocks = re.findall(r"```yaml\n(.*?)```", (SUPPORT.parents[1] / "docs" / "policy.md").read_text("utf-8"), re.S)
    [block] = [block for block in blocks if "steps:" in block]
    assert "1 of 1 tests passed" in run("test", policy(block)).stdout


def test_a_test_can_follow_a_yes_to_the_agents_proposal(run, policy, monkeypatch):
    monkeypatch.setattr("guardrail.gates.risk.asked._are_requested", lambda requests: "Shall I" in str(requests))
    file = policy("""
        risk: {rules: [{allow: {tool: cancel_order}, asked: true}]}
        tests:
          - steps:
              - user: Where is my order?
              - {tool: cancel_order, arguments: {order_id: A1}, expect: ask}
              - agent: It is late. Shall I cancel order A1?
              - user: Yes, please.
              - {tool: cancel_order, arguments: {order_id: A1}}
    """)
    assert "1 of 1 tests passed" in run("test", file).stdout


def test_each_test_has_a_memory_of_its_own_and_none_reaches_the_log(run, policy, home):
    assert "2 of 2 tests passed" in run("test", policy(LIMITED % "ask")).stdout
    assert not home.exists()


def test_a_failure_names_its_test_and_step(run, policy):
    done = run("test", policy(LIMITED % "allow"))
    assert done.returncode == 1
    assert all(text in done.stdout for text in ("Twice, step 3: refund", "would go past 2", "1 of 2 tests passed"))


@pytest.mark.parametrize(
    "test", ["{tool: a}", "{steps: []}", "{steps: [{expect: ask}]}", "{steps: [{tool: a, command: b}]}"]
)
def test_a_test_that_expects_nothing_is_an_error(run, policy, test):
    done = run("test", policy(f"tests: [{test}]"))
    assert (done.returncode != 0, "a test needs" in done.stderr) == (True, True)


@pytest.mark.parametrize("setting", ["model: nowhere", "result: {model: nowhere}"])
def test_a_missing_model_folder_is_an_error(run, policy, setting):
    done = run("test", policy(setting))
    assert (done.returncode != 0, "nowhere" in done.stderr) == (True, True)


def test_names_that_no_tool_has_and_tools_that_no_rule_covers(run, policy):
    file = policy("""
        risk:
          rules:
            - deny: {tool: [refnud, "list_*"]}
            - allow: {tool: refund, where: {amuont: {lte: 5}, order_id: {from: [user, get_order]}}}
              after: {tool: verify_identity, same: [order_id]}
              budget: {max: 1, per: [customer, context.anything]}
    """)
    done = run("test", file, "--tools", SUPPORT / "tools.json", "--json")
    report = json.loads(done.stdout)
    assert [problem.partition("` names ")[2] for problem in report["unknown"]] == [
        "`refnud`, which is not among the tools. Did you mean `refund`?",
        "`get_order`, which is not among the tools. Did you mean `list_orders`?",
        "`amuont`, which is not an argument of `refund`. Did you mean `amount`?",
        "`customer`, which is not an argument of `refund`. Did you mean `customer_id`?",
        "`order_id`, which is not an argument of `verify_identity`. Did you mean `customer_id`?",
    ]
    assert done.returncode == 1
    assert {"send_email"} == {"send_email", "get_customer", "refund"}.intersection(report["uncovered"])
