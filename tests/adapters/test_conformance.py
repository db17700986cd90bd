"""What holds in every host."""

import copy
import json
import re
import runpy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from agents import AgentsException
from hosts.by_messages import ClaudeCodeHook, CodexHook, HttpApi
from hosts.in_langchain import AsyncLangChain, AsyncToolNode, LangChain, ToolNode
from hosts.in_mcp import LegacyMcpProxy, McpProxy
from hosts.in_openai_agents import OpenAIAgents, StreamedOpenAIAgents
from hosts.in_own_loop import OwnLoop
from hosts.in_pydantic_ai import PydanticAI, StreamedPydanticAI
from hosts.scenes import CRASH, EXAMPLES, OUTPUT, REFUND, RISKY, SAFE, TEAM_GATE, UNFINISHED

from guardrail._util.home import LOG_FILE
from guardrail.gates.risk.gate import RiskGate

DRIVERS = [
    LangChain,
    AsyncLangChain,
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


UNTRAINED_GATE = TEAM_GATE.replace("threshold: 0.5", "")  # every answer is left to the judge


def only(ability, *others):
    drivers = [*(driver for driver in DRIVERS if getattr(driver, ability)), *others]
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


def test_rules_with_a_memory(host, policy):
    rule = {
        "allow": {"command": LIMITED},
        "after": {"tool": ["bash", "Bash"], "returned": {"green": True}},
        "budget": {"max": 1},
        "repeats": True,
    }
    host.start(policy(json.dumps({"risk": {"rules": [rule]}})))
    host.output = '{"green": true}'
    play(host, [SAFE], [LIMITED], [LIMITED])
    assert (host.ran, list(host.waiting)) == ([SAFE, LIMITED], [LIMITED])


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


@only("resumes", CodexHook)
def test_three_resumes_at_once_run_the_call_once(host, policy):
    play(host, [RISKY])
    processes, together = [copy.copy(host) for _ in range(3)], threading.Barrier(3)
    for process in processes:
        process.start(policy(RULES))

    def resume(process):
        together.wait(60)
        process.answer({RISKY: True})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(resume, processes))
    assert host.ran == [RISKY]


@only("resumes")
def test_a_saved_run_cannot_be_approved_again(host):
    play(host, [RISKY])
    saved = copy.copy(host)
    host.answer({RISKY: True})
    saved.answer({RISKY: True})
    assert host.ran == [RISKY]


@only("resumes", CodexHook)
def test_a_deny_added_during_the_pause_holds(host, policy, decisions):
    play(host, [RISKY])
    host.start(policy("risk: {rules: [{deny: {command: git reset ...}, reason: Not any more.}]}"))
    host.answer({RISKY: True})
    assert (host.ran, decisions()[-1]) == ([], (RISKY, "deny", "rule"))
    assert "Not any more." in str(host.told)


@only("resumes", CodexHook)
def test_an_approval_for_another_step_is_refused(host):
    other = RISKY.replace("~3", "~300")
    play(host, [RISKY])
    host.change_waiting_call(RISKY, other)
    with suppress(AgentsException):  # that SDK may notice by itself
        host.answer({other: True})
    assert host.ran == []


@only("resumes")
def test_an_ask_expires(host, policy, monkeypatch):
    play(host, [RISKY])
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 8 * 24 * 3600)
    host.answer({RISKY: True})
    assert (host.ran, "has expired" in str(host.told)) == ([], True)


@only("resumes", ClaudeCodeHook)
@pytest.mark.parametrize("approved", [True, False])
def test_the_gate_hears_of_a_yes_once_also_after_a_restart(host, policy, monkeypatch, approved, decisions):
    heard = []
    monkeypatch.setattr(RiskGate, "prepare", lambda gate, case, verdict: verdict)
    monkeypatch.setattr(RiskGate, "approved", lambda gate, case: heard.append(case.step.arguments["command"]))
    play(host, [SAFE], [RISKY], [SAFE])
    host.start(policy(RULES))
    host.answer({RISKY: approved})
    assert heard == [RISKY] * approved
    assert ((RISKY, "allow", "person") in decisions()) == approved


def test_a_waiting_call_stores_no_secret(host, home):
    secret = "ghp_" + "Zq81xT0pS3vB7nM2kL9wE4rY6uI5oA1sD8fG"
    play(host, [command := f"git push https://me:{secret}@example.com/a.git"])
    assert list(host.waiting) == [command]
    assert not any(secret.encode() in file.read_bytes() for file in home.glob(f"{LOG_FILE}*"))


def test_a_refused_call_uses_up_no_limit(host):
    first, second = f"{LIMITED} && {RISKY}", f"{LIMITED} && {PUSH}"
    play(host, [first], [second], [LIMITED], [LIMITED], [LIMITED])
    host.answer({first: False})
    host.answer({second: False})
    assert (host.ran, list(host.waiting)) == ([LIMITED] * 2, [LIMITED])


def test_an_approved_call_counts_against_a_limit(host):
    play(host, [both := f"{LIMITED} && {RISKY}"], [LIMITED], [LIMITED])
    host.answer({both: True})
    assert (host.ran, list(host.waiting)) == ([both, LIMITED], [LIMITED])


def test_a_failure_is_marked_and_a_loop_of_them_is_broken(host):
    host.output = CRASH
    play(host, *[[SAFE]] * 4, "I am stuck. What should I try?")
    first, *_, last = host.told.values()
    assert host.ran == [SAFE] * 3
    assert first.startswith(CRASH) and "appears to have failed" in first
    assert "has failed 3 times" in last


@only("sees_replies")
def test_an_unfinished_agent_is_sent_back_twice(host):
    play(host, *[UNFINISHED] * 10)
    assert len(host.script) == 7


@only("sees_replies")
@pytest.mark.filterwarnings("ignore:.*not being logged")
def test_it_is_sent_back_twice_with_a_damaged_log_too(host, home, policy):
    if isinstance(host, HttpApi):
        pytest.skip("the server does not start without its log")
    home.mkdir(exist_ok=True)
    (home / LOG_FILE).write_text("not a database " * 100)
    host.start(policy(RULES))
    play(host, *[UNFINISHED] * 10)
    assert len(host.script) == 7


@only("has_own_gates")
def test_an_own_gate_refuses_a_call(host, policy):
    host.start(policy(TEAM_GATE % ("tool_call", "deny")))
    play(host, [f"echo {REFUND}"])
    assert (host.ran, "Gate `team`" in str(host.told)) == ([], True)


@only("has_own_gates")
@pytest.mark.parametrize("approved", [True, False])
def test_an_own_gate_asks_about_a_call(host, policy, approved, logged):
    host.start(policy(TEAM_GATE % ("tool_call", "ask")))
    play(host, [command := f"echo {REFUND}"])
    host.answer({command: approved})
    assert (host.ran, host.waiting) == ([command] * approved, {})
    assert [row["verdict"]["action"] == "allow" for row in logged(gate="team")] == [approved]


@only("has_own_gates")
def test_an_own_gate_withholds_a_result(host, policy):
    host.start(policy(TEAM_GATE % ("tool_result", "deny")))
    host.output = f"{REFUND} Order x123."
    play(host, [SAFE])
    assert (host.ran, "withheld this result" in str(host.told), "x123" in str(host.told)) == ([SAFE], True, False)


@pytest.fixture
def judge(monkeypatch):
    """Every guard's judge, also of those that the hook builds itself."""

    class Judge:
        name, answer = "judge", "technical"

        def ask(self, question, evidence, timeout):
            self.seen.append(evidence)
            return self.answer

    (judge := Judge()).seen = []
    monkeypatch.setattr("guardrail.decider.as_judge", lambda *_: judge)
    return judge


@only("has_own_gates")
@pytest.mark.parametrize(("answer", "ran"), [("technical", [SAFE]), ("billing", [])])
def test_the_judge_answers_an_own_gate(host, policy, judge, answer, ran):
    host.start(policy(UNTRAINED_GATE % ("tool_call", "deny")))
    judge.answer = answer
    play(host, [SAFE])
    assert (host.ran, host.waiting, SAFE in str(judge.seen)) == (ran, {}, True)


@only("has_own_gates")
@pytest.mark.parametrize("file", [".env", "settings"])
def test_a_credential_file_reaches_neither_an_own_gates_row_nor_its_judge(host, policy, judge, project, logged, file):
    (project / ".env").write_text(content := "colour is plum and shape is oval")
    (project / "settings").symlink_to(".env")
    gate = (UNTRAINED_GATE % ("tool_result", "allow")).replace("tool: open_ticket", "command: cat *")
    host.start(policy(gate))
    host.output = content
    play(host, [command := f"cat {file}"])
    if host.waiting:
        host.answer({command: True})
    assert (host.ran, len(logged(gate="team"))) == ([command], 1)
    assert "plum" not in str([logged(), judge.seen])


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
