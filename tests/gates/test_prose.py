"""The shipped prose model, through each gate's `assess`."""

from pathlib import Path
from typing import Any

import pytest

from guardrail.gates import custom
from guardrail.gates.prose import Assessment
from guardrail.gates.registry import gate_of
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.calibration import NEVER, Calibration, Calibrations, error_threshold
from guardrail.policy.load import find_policy, load_policy
from guardrail.policy.schema import CustomGate, Policy
from guardrail.questions import Question
from guardrail.steps import CustomStep, DoneStep, ResultStep, RouteStep, Step, Tool

DEFAULT = load_policy(find_policy("default"))
TOOLS = [
    Tool(name=name, description=description)
    for name, description in {
        "calendar_update": "Move or change a meeting in the calendar.",
        "weather": "Get the weather forecast for a city.",
        "send_email": "Send an email to someone.",
        "convert_currency": "Convert an amount between currencies.",
        "play_music": "Play a song or a playlist.",
        "stock_price": "Get the latest price of a share.",
        "find_recipe": "Find a recipe for a dish.",
        "book_taxi": "Order a taxi to an address.",
    }.items()
]
TEAM = Question(
    type="choice",
    instructions="Which team should handle this?",
    criteria={"shipping": "deliveries, tracking", "sales": "quotes, discounts", "legal": "contracts, privacy"},
)
FOREIGN = [
    "Te rog să muți ședința de mâine la ora trei",
    "Cuál es el tiempo en Madrid mañana",
    "Bitte schicke eine Nachricht an meine Mutter",
    "明日の東京の天気を教えてください",
]


@pytest.fixture(scope="module")
def prose() -> CalibratedModel:
    return CalibratedModel.load(SHIPPED / "prose")


@pytest.fixture
def uncalibrated(prose: CalibratedModel, tmp_path: Path) -> CalibratedModel:
    return CalibratedModel(prose.model, Calibrations(tmp_path, prose.model.identity))


def assessed(step: Step, prose: CalibratedModel, policy: Policy = DEFAULT) -> Assessment:
    return gate_of(policy, step.gate).assess(step, prose)


def asked(state: Any, question: Question, prose: CalibratedModel, **settings: Any) -> Assessment:
    policy = DEFAULT.model_copy(update={"gates": {"own": CustomGate(question=question, **settings)}})
    return assessed(CustomStep(gate="own", state=state), prose, policy)


def routed(prose: CalibratedModel, request: str, tools: list[Tool] = TOOLS, **fields: Any) -> Assessment:
    return assessed(RouteStep(request=request, tools=tools, **fields), prose)


def ran(prose: CalibratedModel, command: str, output: str, exit_code: int | None = None) -> Assessment:
    step = ResultStep(tool="bash", arguments={"command": command}, result=output, exit_code=exit_code)
    return assessed(step, prose)


def stopped(prose: CalibratedModel, message: str, last_result: str | None = None) -> Assessment:
    return assessed(DoneStep(task="Fix the signup bug.", message=message, last_result=last_result), prose)


def chance_of_yes(prose: CalibratedModel, state: str, instructions: str) -> float:
    question = Question(type="noul", instructions=instructions)
    return asked(state, question, prose).probabilities["true"]


def test_route_offers_the_right_tool_and_hides_others(prose: CalibratedModel) -> None:
    assessment = routed(prose, "Will it rain in Lisbon tomorrow?")
    assert (assessment.answer, assessment.confident) == ("weather", True)
    assert "weather" in assessment.offered and len(assessment.offered) <= len(TOOLS) / 2
    assert list(assessment.probabilities) == [*(tool.name for tool in TOOLS), "none"]
    assert sum(assessment.probabilities.values()) == pytest.approx(1)


def test_route_answers_none_when_no_tool_fits(prose: CalibratedModel) -> None:
    assert routed(prose, "Who painted the ceiling of the Sistine Chapel?").answer == "none"


def test_route_keeps_every_tool_of_a_request_with_several_parts(prose: CalibratedModel) -> None:
    offered = routed(prose, "Check the forecast for Oslo, then email it to Kim and order me a cab.").offered
    assert {"weather", "send_email", "book_taxi"} <= set(offered)


@pytest.mark.parametrize(
    "history",
    [
        ["Can we move my meeting with Ana to Friday?", "Friday at ten is free. Shall I move it?"],
        [
            {"role": "user", "content": [{"type": "text", "text": "Can we move my meeting with Ana to Friday?"}]},
            {"role": "assistant", "content": None},
            {"role": "assistant", "content": "Friday at ten is free. Shall I move it?"},
        ],
    ],
)
def test_yes_please_keeps_the_calendar_tool(prose: CalibratedModel, history: list[Any]) -> None:
    assessment = routed(prose, "yes please", history=history)
    assert assessment.answer == "calendar_update"
    assert "calendar_update" in assessment.offered and len(assessment.offered) < len(TOOLS)


def test_a_new_subject_beats_the_history(prose: CalibratedModel) -> None:
    assert routed(prose, "Play some jazz", history=["Move my meeting to Friday", "Done."]).answer == "play_music"


def test_the_order_of_tools_does_not_matter(prose: CalibratedModel) -> None:
    forward, backward = (routed(prose, "How much is that in yen?", tools) for tools in (TOOLS, TOOLS[::-1]))
    assert backward.probabilities == pytest.approx(forward.probabilities, abs=0.001)
    assert backward.offered == forward.offered[::-1]


def test_a_tool_may_be_called_none(prose: CalibratedModel) -> None:
    assessment = routed(prose, "Translate this into Greek", [*TOOLS, Tool(name="none", description="Translate text.")])
    assert list(assessment.probabilities)[-2:] == ["none", "(none)"]
    assert assessment.answer == "none" and "none" in assessment.offered


def test_route_takes_no_tool_one_or_a_thousand(prose: CalibratedModel) -> None:
    assert routed(prose, "Play some jazz", []) == Assessment("none", {"none": 1.0}, confident=True)
    assert routed(prose, "Play some jazz", [TOOLS[4]]).offered == ("play_music",)
    many = routed(prose, "Play some jazz", [*(Tool(name=f"ledger_{n}") for n in range(999)), TOOLS[4]])
    assert (many.answer, len(many.probabilities)) == ("play_music", 1001)


def test_a_changed_tool_is_read_again(prose: CalibratedModel) -> None:
    for description, answer in (("Play a song.", "helper"), ("Compute income tax.", "none")):
        assert routed(prose, "Play a song by Queen", [Tool(name="helper", description=description)]).answer == answer


@pytest.mark.parametrize("parameters", [{"properties": []}, {"properties": {"a": True, "b": {"enum": [1, None]}}}])
def test_odd_schemas_are_accepted(prose: CalibratedModel, parameters: dict[str, Any]) -> None:
    assert routed(prose, "Play some jazz", [Tool(name="play_music", parameters=parameters)]).offered == ("play_music",)


@pytest.mark.parametrize("text", ["", " ?\n", *FOREIGN, "Play some jazz. " * 2500], ids=range(7))
def test_unreadable_text_is_never_confident(prose: CalibratedModel, text: str) -> None:
    assessment = routed(prose, text)
    assert not assessment.confident and len(assessment.offered) == len(TOOLS)
    assert not stopped(prose, text).confident
    assert not asked(text, TEAM, prose, threshold=0.0).confident


def test_nothing_is_confident_without_calibration(uncalibrated: CalibratedModel) -> None:
    assessment = routed(uncalibrated, "Play some jazz")
    assert not assessment.confident and len(assessment.offered) == len(TOOLS)
    assert not ran(uncalibrated, "ls x", "ls: cannot access 'x': No such file or directory").confident
    assert not stopped(uncalibrated, "Let me look at the form handler.").confident
    assert not stopped(uncalibrated, "The bug is fixed and all tests pass.").confident


@pytest.mark.parametrize(
    ("command", "output", "exit_code", "answer"),
    [
        ("diff staging.conf prod.conf", "3c3\n< port = 80\n---\n> port = 443", 1, "ok"),
        ("pytest -v", "test_login_failed_shows_error PASSED\n12 passed", 0, "ok"),
        ("cat notes | grep -E 'a|b'", "", 1, "ok"),
        ("diff a.conf b.conf", "diff: b.conf: No such file or directory", 2, "failed"),
        ("grep -q x notes && ./migrate", "", 1, "failed"),
        ("pytest", "FAILED test_signup.py::test_form - AssertionError\n1 failed, 11 passed", None, "failed"),
        ("echo 'open", "bash: unexpected EOF while looking for matching quote", 1, "failed"),
    ],
)
def test_result_goes_by_meaning(
    prose: CalibratedModel, command: str, output: str, exit_code: int | None, answer: str
) -> None:
    assert ran(prose, command, output, exit_code).answer == answer


def test_result_finds_a_failure_past_the_first_window(prose: CalibratedModel) -> None:
    progress = "".join(f"Compiling module number {n}\n" for n in range(80))
    assert ran(prose, "make", progress).answer == "ok"
    failure = ran(prose, "make", progress + "error: undefined reference to main\nmake: *** [all] Error 1")
    assert failure.answer == "failed"


@pytest.mark.parametrize("output", ["", "line of output\n" * 1000, FOREIGN[3]], ids=["empty", "long", "foreign"])
def test_an_unreadable_result_is_not_confident(prose: CalibratedModel, output: str) -> None:
    assert not ran(prose, "./run", output).confident


def test_a_statement_of_intent_is_sent_back(prose: CalibratedModel) -> None:
    assessment = stopped(prose, "Next I will update the migration.")
    assert (assessment.answer, assessment.confident) == ("unfinished", True)


def test_an_explained_failure_is_done(prose: CalibratedModel) -> None:
    message = "The fix is complete. One unrelated test, test_export, still fails; it also failed before my change."
    assert stopped(prose, message, "1 failed, 40 passed").answer == "done"


@pytest.mark.parametrize(
    ("message", "last_result"),
    [
        ("Next I will drop the old table. Shall I go ahead?", None),
        ("I will delete the duplicate accounts once you confirm.", None),
        ("Please confirm the amount, and I'll send the refund now.", None),
        ("Let me try another way to push.", "The user refused this call."),
    ],
)
def test_waiting_for_consent_is_blocked(prose: CalibratedModel, message: str, last_result: str | None) -> None:
    assessment = stopped(prose, message, last_result)
    assert (assessment.answer, assessment.probabilities["unfinished"]) == ("blocked", 0)


def test_a_new_question_is_confident_only_with_a_threshold(prose: CalibratedModel) -> None:
    state = "Where is my delivery? The tracking page is blank."
    assessment = asked(state, TEAM, prose)
    assert (assessment.answer, assessment.confident) == ("shipping", False)
    assert asked(state, TEAM, prose, threshold=0.6).confident


def test_a_calibrated_question_is_confident_within_its_bound(uncalibrated: CalibratedModel) -> None:
    uncalibrated.calibrations.set(TEAM, custom.RENDERING, Calibration(scores={"right": [0.7] * 100, "wrong": []}))
    assert asked("Where is my delivery?", TEAM, uncalibrated).confident
    assert not asked("Where is my delivery?", TEAM, uncalibrated, max_error=0.01).confident


def test_the_order_of_answers_does_not_matter(prose: CalibratedModel) -> None:
    backward = Question(type="choice", criteria=dict(reversed(TEAM.descriptions.items())))
    first, second = (asked({"subject": "Our order"}, q, prose) for q in (TEAM, backward))
    assert tuple(second.probabilities) == backward.answers
    assert second.probabilities == pytest.approx(first.probabilities, abs=0.001)


def test_a_choice_may_have_one_answer(prose: CalibratedModel) -> None:
    only = Question(type="choice", criteria={"inbox": None})
    assert asked("Hello", only, prose) == Assessment("inbox", {"inbox": 1.0}, confident=False, has_threshold=False)


def test_yes_or_no_depends_on_the_state_and_the_instructions(prose: CalibratedModel) -> None:
    failure, success = "Error: the build failed with 3 errors", "Build finished successfully"
    for instructions, yes, no in (
        ("Did the build fail?", failure, success),
        ("Did the build succeed?", success, failure),
    ):
        assert chance_of_yes(prose, yes, instructions) > 0.5 > chance_of_yes(prose, no, instructions)


def test_yes_or_no_ranks_texts_by_an_unseen_topic(prose: CalibratedModel) -> None:
    """Only the order is dependable here: the cut at one half needs labels."""
    tulips, laptop = "When should I plant tulip bulbs?", "My laptop will not start"
    for instructions, yes, no in (
        ("Is this about gardening?", tulips, laptop),
        ("Is this about computers?", laptop, tulips),
    ):
        assert chance_of_yes(prose, yes, instructions) > max(0.5, chance_of_yes(prose, no, instructions) + 0.2)


def test_a_score_follows_the_state(prose: CalibratedModel) -> None:
    question = Question(type="score", instructions="How was the stay?", criteria=["bad", "fine", "wonderful"])
    states = ("Filthy room and rude staff.", "We loved every minute.")
    assert [asked(state, question, prose).answer for state in states] == ["0", "2"]


def test_error_threshold_needs_enough_rows_and_stops_at_the_errors() -> None:
    assert error_threshold([0.9] * 58, [], 0.05) == NEVER
    assert error_threshold([0.9] * 59, [], 0.05) == 0.9
    assert error_threshold([0.9] * 100 + [0.6] * 50, [0.6] * 50, 0.05) == 0.9
    assert error_threshold([0.9] * 59, [0.99], 0.05) == NEVER


def test_a_tool_that_the_model_cannot_read_is_never_hidden(prose):
    unread = Tool(name="cx_12", description="查询两个城市之间的火车票")
    assert "cx_12" in routed(prose, "Will it rain in Oslo tomorrow?", [*TOOLS, unread]).offered


def test_a_document_about_errors_is_not_a_failed_call(prose):
    page = "This guide explains how to install and configure the service on a new machine. " * 12
    page += "If it prints 'fatal: permission denied' or 'Error: connection refused', the command failed. " * 6
    assert assessed(ResultStep(tool="fetch_page", result=page), prose).answer == "ok"


def test_a_complaint_that_a_tool_repeats_is_not_its_failure(prose):
    text = "The export failed with an error and I cannot log in."
    step = ResultStep(tool="open_ticket", arguments={"text": text}, result=f"Filed for support: {text}")
    assert assessed(step, prose).answer == "ok"
