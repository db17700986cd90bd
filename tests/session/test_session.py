"""`Session` by itself, and `guard.wrap`, which builds on it."""

import asyncio
import json
import textwrap
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from pathlib import Path

import pytest
from hosts.scenes import CRASH, REFUND, RISKY, SAFE, TEAM_GATE, UNFINISHED

from guardrail import Guard, Refused
from guardrail.session import Session

DEEP = json.loads("[" * 120 + "]" * 120)


def test_without_a_conversation_an_agent_is_sent_back_twice_per_message():
    guard = Guard(log=False)
    for _ in range(2):
        sent_back = [Session(guard, task="Fix the tests.").before_stop(UNFINISHED) for _ in range(3)]
        assert list(map(bool, sent_back)) == [True, True, False]


def test_without_a_conversation_a_third_rejected_reply_ends_the_run(policy):
    session = Session(Guard(policy(TEAM_GATE % ("stop", "deny"))), task="Help.")
    assert all(session.send_back(session.before_stop(REFUND)) for _ in range(2))
    with pytest.raises(Refused, match=r"^Sorry, I can't help with that here\.$"):
        session.send_back(session.before_stop(REFUND))


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_a_step_that_is_too_deep_raises_nothing_and_stops_only_when_enforced(policy, mode):
    guard = Guard(policy(f"    mode: {mode}" + TEAM_GATE % ("tool_result", "deny")))
    session, enforced = Session(guard, conversation="c"), mode == "enforce"
    assert session.before_call("store", {"value": DEEP}).verdict.stops == enforced
    assert bool(session.after_call("store", {}, DEEP)) == enforced
    assert session.before_stop("All tests pass.", DEEP) is None


def test_observe_mode_runs_a_wrapped_call_that_is_too_deep():
    assert Guard("observe").wrap(lambda value: "ran")(DEEP) == "ran"


def test_the_async_forms():
    async def turn():
        session = Session(Guard(), conversation="c", task="Fix the tests.")
        assert await session.aon_request() is None and await session.abefore_model([]) is None
        calls = [await session.abefore_call("bash", {"command": command}) for command in (SAFE, RISKY)]
        after = await session.aafter_call("bash", {"command": SAFE}, CRASH)
        return [call.verdict.action for call in calls], after.action, await session.abefore_stop("All tests pass.")

    assert asyncio.run(turn()) == (["allow", "ask"], "mark_failed", None)


def test_an_admission_is_settled_once():
    admission = Session(Guard(approver="interrupt"), conversation="c").before_call("bash", {"command": RISKY})
    assert [admission.settle(approved=True).verdict.action for _ in range(2)] == ["allow", "deny"]


def test_a_plain_yes_stands_for_the_request_before_it(ruled):
    guard = ruled({"allow": {"tool": "cancel_order", "where": {"order": {"in_task": True}}}})
    Session(guard, conversation="c", task="Please cancel order A1.").on_request()
    verdict = Session(guard, conversation="c", task="yes please").before_call("cancel_order", {"order": "A1"}).verdict
    assert (verdict.action, verdict.decided_by) == ("allow", "rule")


class Target(Enum):
    LIVE = "prod.cfg"


@pytest.mark.parametrize("path", ["prod.cfg", Path("prod.cfg"), b"prod.cfg", Target.LIVE, [Path("prod.cfg")]])
def test_a_wrapped_call_is_judged_by_the_values_of_its_objects(ruled, path):
    @ruled({"deny": {"command": "> prod.cfg"}, "reason": "Not that one."}).wrap
    def write_file(path, content):
        return "ran"

    assert write_file(Path("notes.md"), "a") == "ran"
    with pytest.raises(Refused, match="Not that one"):
        write_file(path, "a")


def test_an_argument_named_cls_is_judged_like_any_other(ruled):
    @ruled({"deny": {"tool": "book", "where": {"cls": {"eq": "first"}}}, "reason": "Too dear."}).wrap
    def book(cls):
        return "ran"

    with pytest.raises(Refused, match="Too dear"):
        book("first")


def test_rules_reach_into_a_wrapped_calls_dataclass(ruled):
    @dataclass
    class Order:
        amount: Decimal

    @ruled({"allow": {"tool": "refund", "where": {"order.amount": {"lte": 100}}}}).wrap
    def refund(order):
        return "ran"

    assert refund(Order(Decimal(50))) == "ran"
    with pytest.raises(Refused):
        refund(Order(Decimal(5000)))


def test_a_refusal_shows_the_message_of_its_rule_its_gate_or_the_policy(policy):
    gate = textwrap.dedent(TEAM_GATE % ("request", "deny")).replace("{allow: {tool: open_ticket}}", "%s")
    rules = "{deny: {tool: a}, message: Not that.}, {deny: {tool: b}}"
    guard = Guard(policy(f"message: Call us.{gate % rules}    message: Write to billing."))
    assert [guard.risk(tool, {}).message for tool in ("a", "b", "get_weather")] == ["Not that.", "Call us.", None]
    advice = Session(guard, task=REFUND).review_request()
    assert (advice.refusal, "The model says `billing`" in advice.reason) == ("Write to billing.", True)
