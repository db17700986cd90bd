import subprocess
import sys

import pytest
from conftest import bash, cli

from guardrail import Guard, PolicyError
from guardrail.policy.load import SHIPPED, Layer, load_layers, load_policy, shipped_file

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("version: 1\nrisc: {}", ["policy.yaml:2", "unknown key", "Did you mean `risk`"]),
        ("risk:\n  rules:\n    - allow: {tool: a}\n    - deny: {comand: b}", [":4: risk.rules[1]", "mean `command`"]),
        ("risk:\n  rules:\n    - ask: {tool: a, where: {n: {lteq: 1}}}", [":3", "mean `lte`"]),
        ("risk:\n  actions:\n    secrets: deny", [":3", "mean `secret`"]),
        ("risk:\n  actions:\n    secret: denny", [":3", "mean `deny`"]),
        ("mode: observe\nmode: enforce", [":2", "`mode` is repeated from line 1"]),
        ("risk: {max_miss: 2}", [":1", "less than 1"]),
        ("risk:\n  rules:\n    - allow: ls", [":3", "keys such as command"]),
        ("risk:\n  rules:\n    - allow: {command: 'ls | sh'}", [":3", "one simple command"]),
        ("risk:\n  rules:\n    - {deny: {tool: a}, limit: 1}", [":3", "belong to allow rules"]),
        ("gates:\n  a:\n    question: {type: choice, criteria: {x: }}\n    actions: {y: deny}", ["mean `x`"]),
        ("gates:\n  a:\n    question: {type: choice, criteria: {x: }}\n    treshold: 1", [":4", "mean `threshold`"]),
        ("risk:\n  rules:\n    - deny: {command: A=1}", [":3", "parts of their own"]),
        ("risk:\n  rules:\n    - deny: {tool: a, only: [b]}", [":3", "belongs inside `allow`"]),
        ("version: 2", [":1", "Valid: 1"]),
        ("risk:\n\tmax_miss: 1", [":2", "not valid YAML"]),
        ("- a", ["a map of settings"]),
        (BOMB, ["expands to more than"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_file_the_line_and_the_cause(policy, text, expected):
    with pytest.raises(PolicyError) as error:
        Guard(policy(text))
    for piece in expected:
        assert piece in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, encoding):
    text = """
risk:
  actions:
  rules:
    - deny: {tool: ship, where: {country: NO, zip: 02134}}

gates:
  rude:
    question: {type: noul, instructions: Is it rude?, criteria: {yes: rude, no: polite}}
    actions: {yes: deny}
"""
    (tmp_path / "p.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    policy = load_policy(tmp_path / "p.yaml")
    assert [test.eq for test in policy.risk.rules[-1].match.where.values()] == ["NO", "02134"]
    assert policy.gates["rude"].actions == {"true": "deny"}
    assert policy.risk.actions["destroy"] == "ask"


def test_the_policy_is_the_argument_then_the_variable_then_the_local_file(project, monkeypatch):
    assert Guard().policy_file.name == "default.yaml"
    (project / "guardrail.yaml").write_text("")
    assert Guard().policy_file == project / "guardrail.yaml"
    monkeypatch.setenv("GUARDRAIL_POLICY", "observe")
    assert Guard().policy.mode == "observe"
    assert Guard("strict").decide(bash("git reset --hard")).action == "deny"
    with pytest.raises(PolicyError, match="No such file"):
        Guard("missing.yaml")


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_policies_pass_their_tests(name):
    assert cli("test", "--policy", name).returncode == 0


def test_the_shipped_schema_is_current():
    assert shipped_file("schema.json").read_text() == subprocess.check_output(
        [sys.executable, "-m", "guardrail.policy.schema"], text=True
    )


@pytest.mark.parametrize("trusted", [True, False])
def test_an_untrusted_checkout_can_only_add_what_stops_calls(tmp_path, trusted):
    user = Layer(tmp_path / "user.yaml", b"risk: {workspace: [a], production: [live], remember: false}")
    own = b"{risk: {workspace: [/], production: [blue], remember: true}, copies: {max_mb: 1}, approver: {expires: 9}}"
    policy = load_layers([user, Layer(tmp_path / "guardrail.yaml", own, trusted)])
    assert policy.risk.production == ["live", "blue"]
    settings = policy.risk.workspace, policy.risk.remember, policy.copies.max_mb, policy.approver.expires
    assert settings == ((["a", "/"], True, 1, 9) if trusted else (["a"], False, 500, 604800))
