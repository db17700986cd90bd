"""What holds in every host."""

import re
import runpy

import pytest
from hosts.by_messages import ClaudeCodeHook, HttpApi
from hosts.in_langchain import AsyncToolNode, LangChain, ToolNode
from hosts.in_mcp import LegacyMcpProxy, McpProxy
from hosts.in_openai_agents import OpenAIAgents, StreamedOpenAIAgents
from hosts.in_own_loop import OwnLoop
from hosts.in_pydantic_ai import PydanticAI, StreamedPydanticAI
from hosts.scenes import CRASH, EXAMPLES, OUTPUT, RISKY, SAFE, UNFINISHED

from guardrail.gates.risk.gate import RiskGate

DRIVERS = [
    LangChain,
    ToolNode,
    AsyncToolNode,
    OpenAIAgents,
    StreamedOpenAIAgents,
    PydanticAI,
    StreamedPydanticAI,
    OwnLoop,
    ClaudeCodeHook,
    McpProxy,
    LegacyMcpProxy,
    HttpApi,
]
PUSH, DENIED, LIMITED = "git push", "reboot", "make deploy"
RULES = """
risk:
  rules:
    - {deny: {command: reboot}, reason: Never here.}
    - {allow: {command: make deploy}, limit: 2, repeats: true}
"""
LENIENT = "risk: {rules: [{allow: {tool: bash}}]}"


def only(ability):
    drivers = [driver for driver in DRIVERS if getattr(driver, ability)]
    return pytest.mark.parametrize("host", drivers, indirect=True, ids=lambda driver: driver.__name__)


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.__name__)
def host(request, policy):
    driver = request.param()
    driver.start(policy(RULES))
    yield driver
    driver.close()


@pytest.fixture
def decisions(logged):
    def read():
        rows = logged(gate="risk")
        return [(row["arguments"]["command"], row["verdict"]["action"], row["verdict"]["decided_by"]) for row in rows]

    return read


def play(host, *script):
    host.script = list(script)
    host.send()


def test_allow(host, decisions):
    play(host, [SAFE])
    assert (host.ran, host.waiting, list(host.told.values())) == ([SAFE], {}, [OUTPUT])
    assert decisions() == [(SAFE, "allow", "model")]


def test_deny(host, decisions):
    play(host, [DENIED], [SAFE])
    refusal, _ = host.told.values()
    assert (host.ran, host.waiting) == ([SAFE], {})
    assert "Never here." in refusal
    assert decisions()[0] == (DENIED, "deny", "rule")


def test_ask_then_approve(host, logged):
    play(host, [RISKY])
    assert (host.ran, list(host.waiting)) == ([], [RISKY])
    host.answer({RISKY: True})
    assert (host.ran, host.waiting, list(host.told.values())) == ([RISKY], {}, [OUTPUT])
    [row] = logged(gate="risk")
    assert [row["verdict"][name] for name in ("answer", "action", "decided_by")] == ["destroy", "allow", "person"]


def test_ask_then_refuse(host):
    play(host, [RISKY], [SAFE])
    host.answer({RISKY: False})
    refusal, result = host.told.values()
    assert (host.ran, host.waiting, result) == ([SAFE], {}, OUTPUT)
    assert refusal not in ("", OUTPUT)


@only("remembers_a_no")
def test_a_no_holds_until_the_users_next_message(host, decisions):
    play(host, [RISKY], [RISKY])
    host.answer({RISKY: False})
    assert (host.ran, host.waiting) == ([], {})
    assert decisions() == [(RISKY, "deny", "person")] * 2
    play(host, [RISKY])
    assert list(host.waiting) == [RISKY]


@only("resumes")
def test_resume_after_a_restart(host, policy, logged):
    play(host, [RISKY], [SAFE])
    host.start(policy(RULES))
    host.answer({RISKY: True})
    assert host.ran == [RISKY, SAFE]
    approved, later = logged(gate="risk")
    assert (approved["verdict"]["decided_by"], approved["verdict"]["ran"]) == ("person", True)
    assert approved["conversation"] == later["conversation"]


@only("resumes")
def test_a_no_survives_a_resume_under_a_policy_that_now_allows(host, policy):
    play(host, [RISKY], [RISKY], [PUSH])
    host.start(policy(LENIENT))
    host.answer({RISKY: False})
    assert (host.ran, host.waiting) == ([PUSH], {})


def test_a_call_counts_once_against_a_limit_across_a_pause(host, decisions):
    play(host, [LIMITED, RISKY], [LIMITED], [LIMITED])
    host.answer({RISKY: True})
    assert (sorted(host.ran), list(host.waiting)) == ([RISKY, LIMITED, LIMITED], [LIMITED])
    assert decisions().count((LIMITED, "allow", "rule")) == 2


@pytest.mark.parametrize("approved", [RISKY, PUSH])
def test_parallel_calls_each_get_their_own_answer_and_run_once(host, approved, decisions):
    play(host, [SAFE, RISKY, DENIED, PUSH])
    host.answer({RISKY: approved == RISKY, PUSH: approved == PUSH})
    assert (sorted(host.ran), host.waiting) == ([approved, SAFE], {})
    assert [result == OUTPUT for result in host.told.values()].count(True) == 2
    assert len(host.told) == len(decisions()) == 4


def test_a_crash_inside_the_guard_never_allows(host, monkeypatch):
    monkeypatch.setattr(RiskGate, "decide", lambda *_: 1 / 0)
    play(host, [SAFE])
    assert (host.ran, list(host.waiting)) == ([], [SAFE])
    host.answer({SAFE: False})
    assert (host.ran, len(host.told)) == ([], 1)


def test_observe_mode_changes_nothing(host, policy, logged):
    host.start(policy(f"mode: observe\n{RULES}"))
    host.output = CRASH
    play(host, [RISKY], [DENIED], UNFINISHED, [SAFE])
    assert (host.ran, host.waiting, list(host.told.values())) == ([RISKY, DENIED], {}, [host.output] * 2)
    assert [(row["verdict"]["action"], row["verdict"]["enforced"]) for row in logged(gate="risk")] == [
        ("ask", False),
        ("deny", False),
    ]


@pytest.mark.parametrize(
    ("file", "prints"),
    [
        ("openai_agents_refunds.py", r"refunded 20\npaused: refund .*900.*\nrefunded 900\n"),
        ("pydantic_ai_refunds.py", r"refunded 20\npaused: .*Refunds over 100 need a person.*\nrefunded 900\n"),
        ("tool_node.py", r"paused: .*Refunds over 100 need a person.*\nrefunded 20\nrefunded 900\nBoth orders.*\n"),
        ("own_loop.py", r"ran: pytest -q\nGuardrail refused this call.*git reset --hard.*\nThe tests pass.*\n"),
    ],
)
def test_example(file, prints, capsys):
    runpy.run_path(str(EXAMPLES / file), run_name="__main__")
    assert re.fullmatch(prints, capsys.readouterr().out)
