"""How the route, result, done and custom gates act, through `Guard`."""

import pytest

from guardrail import Guard, StepError
from guardrail.adapters.langchain.scripted import ScriptedModel, answers
from guardrail.gates.prose import Assessment
from guardrail.gates.result import ResultGate

TOPICS = "weather stocks recipes flights lyrics parcels football invoices movies hotels trains news".split()
TOPICS += "books cars games jobs maps museums patents planets taxes wines".split()
TOOLS = [{"name": f"get_{topic}", "description": f"Get information about {topic}."} for topic in TOPICS]
QUESTION = {"type": "choice", "criteria": {"billing": "payments, refunds", "technical": "bugs, outages"}}
GATE = f"gates: {{team: {{question: {QUESTION}, %s}}}}"
REFUND = "I was charged twice, please refund my payment."


def test_few_tools_are_all_offered_and_still_scored():
    verdict = Guard().route("Will it rain tomorrow?", TOOLS[:3])
    assert (verdict.action, verdict.answer, len(verdict.offered)) == ("allow", "get_weather", 3)
    assert set(verdict.probabilities) == {"get_weather", "get_stocks", "get_recipes", "none"}


def test_tools_in_use_stay_and_the_offer_only_grows_within_a_turn():
    guard, request = Guard(), "What is the weather like in Oslo?"
    first = guard.route(request, TOOLS, conversation="c", in_use=["get_lyrics"]).offered
    second = guard.route(request, TOOLS[::-1], conversation="c", in_use=["get_invoices"]).offered
    assert {"get_weather", "get_lyrics"} <= set(first)
    assert second == [*first, "get_invoices"]


@pytest.mark.parametrize("request_text", ["", "Cum va fi vremea mâine dimineață în București?"])
def test_unsure_routing_offers_every_tool_and_calls_no_judge(request_text, logged):
    judge = ScriptedModel(replies=[], judges=True)
    verdict = Guard(judge=judge).route(request_text, TOOLS)
    assert (verdict.confident, len(verdict.offered), judge.prompts) == (False, len(TOOLS), [])
    assert logged()[0]["verdict"]["queued"] == "unsure"


@pytest.mark.parametrize(("answer", "offered"), [("get_weather", 1), ("invented_tool", len(TOOLS))])
def test_an_escalated_route_follows_the_judge_unless_it_invents_a_tool(policy, answer, offered):
    guard = Guard(policy("route: {escalate: true}"), judge=ScriptedModel(replies=[answers(answer)], judges=True))
    assert len(guard.route("明天的天气怎么样", TOOLS).offered) == offered


def test_duplicate_tool_names_are_an_error():
    with pytest.raises(StepError, match="two tools are called 'get_weather'"):
        Guard().route("Will it rain?", TOOLS + TOOLS[:1])


def test_without_a_model_these_gates_change_nothing(tmp_path):
    guard = Guard(model=tmp_path)
    assert len(guard.route("Will it rain?", TOOLS).offered) == len(TOOLS)
    assert guard.result("bash", {}, "Error").action == guard.done("Fix it", "Next I will fix it.").action == "allow"


def test_a_gate_can_be_switched_off(policy):
    task, message = "Add the column and update the migration.", "Next I will update the migration."
    assert Guard().done(task, message).action == "send_back"
    assert Guard(policy("done: {enabled: false}")).done(task, message).action == "allow"


def test_a_new_question_escalates_and_the_judges_answer_acts_and_is_a_label(policy, logged):
    file = policy(GATE % "actions: {technical: {call: page, arguments: {text: $state}}}")
    alone = Guard(file).custom("team", REFUND)
    assert (alone.answer, alone.confident, alone.action) == ("billing", False, "escalate")
    judged = Guard(file, judge=ScriptedModel(replies=[answers("technical")], judges=True)).custom("team", REFUND)
    assert (judged.action, judged.call.arguments) == ("call", {"text": REFUND})
    assert [row.get("label") for row in logged()] == [None, "technical"]


def test_a_gate_that_can_stop_things_asks_when_in_doubt(policy):
    assert Guard(policy(GATE % "actions: {technical: deny}")).custom("team", REFUND).action == "ask"


def test_a_state_that_is_too_long_to_show_is_not_cleared_by_the_judge(policy):
    judge = ScriptedModel(replies=[answers("billing")], judges=True)
    verdict = Guard(policy(GATE % "actions: {technical: deny}"), judge=judge).custom("team", "word " * 50_000)
    assert (verdict.action, judge.prompts) == ("ask", [])


def test_escalate_goes_to_the_judge_however_confident(policy):
    judge = ScriptedModel(replies=[answers("technical")], judges=True)
    verdict = Guard(policy(GATE % "threshold: 0.5, actions: {billing: escalate}"), judge=judge).custom("team", REFUND)
    assert (verdict.answer, verdict.decided_by, verdict.action) == ("technical", "judge", "allow")


def test_ask_answers_in_jevs_format():
    levels = ["calm", "annoyed", "furious"]
    questions = {
        "team": QUESTION,
        "mood": {"type": "score", "criteria": levels},
        "money": {"type": "noul", "instructions": "Is it about money?"},
    }
    reply = Guard().ask({"ticket": REFUND}, questions)
    team, mood, money = reply["answers"].values()
    assert team["choice"] == "billing"
    assert team["confidence"] == pytest.approx(2 * team["probabilities"]["billing"] - 1)
    assert mood["score"] == pytest.approx(mood["probabilities"]["1"] + 2 * mood["probabilities"]["2"])
    assert mood["legend"] == dict(zip("012", levels, strict=True))
    assert set(money) == {"type", "noul"}
    assert reply["usage"]["input_tokens"] > 10


@pytest.mark.parametrize(
    ("state", "questions", "cause"),
    [
        ("x", {}, "at least one"),
        ("x", {"q": {"type": "choice"}}, "`q`: a choice question needs criteria"),
        ("word " * 100_000, {"q": QUESTION}, "more than the model reads"),
    ],
    ids=["none", "malformed", "long"],
)
def test_ask_refuses_bad_input(state, questions, cause):
    with pytest.raises(StepError, match=cause):
        Guard().ask(state, questions)


POD_LOG = 'Traceback (most recent call last):\n  File "app.py", line 9\nConnectionError: could not reach the database'
CHECKS = "build\tpending\t0\thttps://ci.example/1\nlint\tfail\t9s\thttps://ci.example/2"


@pytest.fixture
def fourth_try(monkeypatch):
    """The action on a command whose result the model has called a failure three times."""
    monkeypatch.setattr(ResultGate, "assess", lambda *_: Assessment("failed", {"ok": 0.0, "failed": 1.0}, True))

    def action(command, result, exit_code):
        guard, call = Guard(log=False), ("bash", {"command": command})
        for _ in range(3):
            guard.result(*call, result, exit_code=exit_code, conversation="c")
        return guard.risk(*call, conversation="c").action

    return action


@pytest.mark.parametrize(
    ("command", "result", "exit_code"),
    [
        ("sleep 30 && gh pr checks 12", CHECKS, 8),
        ("gh pr checks 12", CHECKS, 8),
        ("sleep 2; curl localhost:8080/health", "curl: (7) Failed to connect to localhost", 7),
        ("kubectl logs api-0", POD_LOG, 0),
        ("kubectl logs api-0", POD_LOG, None),
        ("tail -n 20 server.log", POD_LOG, None),
    ],
)
def test_polling_and_reading_a_log_are_no_loop(fourth_try, command, result, exit_code):
    assert fourth_try(command, result, exit_code) == "allow"


@pytest.mark.parametrize(
    ("command", "result", "exit_code"),
    [
        ("make", "make: *** [all] Error 2", 2),
        ("sleep 1 && make", "make: *** [all] Error 2", 2),
        ("npm test | tail", "2 pending\n3 failing\nAssertionError: expected 1 to equal 2", 0),
        ("cat missing.log", "cat: missing.log: No such file or directory", None),
        ("kubectl logs api-0", 'Error from server (NotFound): pods "api-0" not found', 1),
    ],
)
def test_a_loop_of_identical_failures_is_broken(fourth_try, command, result, exit_code):
    assert fourth_try(command, result, exit_code) == "deny"


def test_each_verdict_names_its_cause(policy, tmp_path):
    task, unfinished = "Add the column and update the migration.", "Next I will update the migration."
    guard = Guard(policy(GATE % "actions: {}"))
    assert [guard.done(task, unfinished, conversation="c").cause for _ in range(3)] == ["model", "model", "limit"]
    failures = [guard.result("bash", {"command": "make"}, "Error 2", exit_code=2, conversation="c") for _ in range(3)]
    assert [verdict.cause for verdict in failures] == ["model", "model", "repeat"]
    assert (guard.custom("team", REFUND).cause, guard.route("", TOOLS).cause) == ("doubt", "unreadable")
    assert Guard(policy("done: {enabled: false}")).done(task, unfinished).cause == "rule"
    assert Guard(model=tmp_path).done(task, unfinished).cause == "fault"


def test_a_result_of_many_short_texts_is_not_stored_whole(policy, logged):
    lines = ["Error: no such row"] * 50_000
    guard = Guard(policy("audit: 1"))
    for result in (lines, {"status": "failed", "lines": lines}):
        guard.result("query", {}, result)
    assert len(str(logged())) < 5000
    assert logged()[1]["result"]["status"] == "failed"
