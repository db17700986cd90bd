from pathlib import Path

import pytest

from guardrail import PolicyError
from guardrail.policy.load import Layer, load_layers, shipped_file
from guardrail.policy.schema import Rule
from guardrail.policy.writing import with_rule

RULE = Rule.model_validate({"allow": {"command": "git push", "branch": "topic"}})
ITEM = 'allow: {command: "git push", branch: "topic"}'


def added(content):
    return with_rule(Layer(Path("p.yaml"), content), RULE)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "risk:\n  rules:\n    - @\n"),
        ("# mine\nversion: 1", "# mine\nversion: 1\nrisk:\n  rules:\n    - @\n"),
        ("risk:  # é\nmode: observe\n", "risk:  # é\n  rules:\n    - @\nmode: observe\n"),
        ("risk:\n    shells:\n\n# next\naudit: 0\n", "risk:\n    shells:\n    rules:\n      - @\n\n# next\naudit: 0\n"),
        ("risk:\n  rules: ~\n", "risk:\n  rules: [{@}]\n"),
        ("risk:\n  rules: []  # none\n", "risk:\n  rules: [{@}]  # none\n"),
        ("risk: {remember: false}\n", "risk: {remember: false, rules: [{@}]}\n"),
        ('{"risk": {"rules": [{"ask": {"tool": "a"}},]}}\n', '{"risk": {"rules": [{"ask": {"tool": "a"}}, {@},]}}\n'),
        (
            "risk:\n  rules:\n  - ask: {tool: a}  # why\n\n  # more\n  remember: true\n",
            "risk:\n  rules:\n  - ask: {tool: a}  # why\n  - @\n\n  # more\n  remember: true\n",
        ),
        (
            "risk:\n  rules:\n    - ask:\n        tool: a\n      reason: |\n        Two\naudit: 0\n",
            "risk:\n  rules:\n    - ask:\n        tool: a\n      reason: |\n        Two\n    - @\naudit: 0\n",
        ),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_rule_is_added_and_nothing_else_changes(before, after, encoding, newline):
    newline = newline if before else "\n"
    layer = added(before.replace("\n", newline).encode(encoding))
    assert layer.content == after.replace("@", ITEM).replace("\n", newline).encode(encoding)
    assert load_layers([layer]).risk.rules[-1].label == RULE.label


def test_the_template_takes_a_rule():
    template = shipped_file("template.txt").read_text().replace("$drafted_rules", "")
    assert added(template.encode()).content.decode().replace(f"    - {ITEM}\n", "") == template


def test_a_list_that_is_also_used_elsewhere_is_left_to_the_user():
    with pytest.raises(PolicyError, match=r"Add this to `risk\.rules`"):
        added(b"tests: &none []\nrisk: {rules: *none}\n")
