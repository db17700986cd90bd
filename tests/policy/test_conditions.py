import pytest
from conftest import call

from guardrail.policy.conditions import canonical, holds
from guardrail.policy.schema import Condition
from guardrail.steps import parse_step


def truth(tests, value, strict=True, **fields):
    return holds(Condition.model_validate(tests), value, parse_step(call("a", {}, **fields)), strict=strict)


@pytest.mark.parametrize(
    ("pattern", "url", "allowed"),
    [
        ("https://*.example.com/*", "https://docs.example.com/a/b?c=d", True),
        ("https://*.example.com/*", "https://Docs.Example.com", True),
        ("https://*.example.com/*", "https://other.example/x.example.com/y", False),
        ("https://*.example.com/*", "https://other.example?.example.com/", False),
        ("https://*.example.com/*", "https://other.example#.example.com/", False),
        ("https://*.example.com/*", "https://other.example\\.example.com/", False),
        ("https://*.example.com/*", "https://a.example.com@other.example/", False),
        ("https://*.example.com/*", "https://a.example.com.other.example/", False),
        ("https://*.example.com/*", "https://a.example.com/ https//other.example", False),
        ("https://*.example.com/*", "http://a.example.com/", False),
        ("https://*.example.com", "https://other.example/a.example.com", False),
        ("https://example.com*", "https://example.com/a", True),
        ("https://example.com*", "https://example.com.other.example/a", False),
        ("https://example.com/docs/*", "https://example.com/docs/%2E%2e/admin", False),
        ("http://localhost:*", "http://localhost:8000/a", True),
        ("http://localhost:*", "http://localhost:1@other.example/a", False),
        ("https://*", "https://example.com/a", True),
        ("*.example.com", "other.example/a.example.com", False),
        ("*.example.com", "a.example.com", True),
        ("*.test.js", "src/a.test.js", True),
    ],
)
def test_a_url_pattern_matches_by_host_and_path(pattern, url, allowed):
    assert truth({"matches": pattern}, url) is allowed
    assert truth({"matches": pattern}, url, strict=False) or not allowed


@pytest.mark.parametrize(
    "url", ["HTTPS://A.example.com", "https://me@a.example.com:443/x", "https://a.example.com./?x"]
)
def test_a_rule_that_stops_sees_through_the_spellings_of_a_host(url):
    assert truth({"matches": "https://a.example.com/*"}, url, strict=False)


@pytest.mark.parametrize(
    ("tests", "value", "allowed"),
    [
        ({"lte": 100}, -5000, False),
        ({"lt": 100}, "-0.5", False),
        ({"lte": 100}, [5, -5], False),
        ({"lte": 100}, 0, True),
        ({"lte": 100, "gte": -50}, -5, True),
        ({"lt": 0}, -5, True),
    ],
)
def test_an_upper_bound_alone_allows_no_negative_number(tests, value, allowed):
    assert truth(tests, value) is allowed
    assert truth(tests, value, strict=False)


def test_the_spellings_of_a_number_have_one_form():
    forms = {repr(canonical({"amount": amount, "to": ["A1"]})) for amount in (50, 50.0, "50", "50.00")}
    assert forms == {repr(canonical({"amount": 50, "to": ("A1",), "note": None}))}
    assert len({repr(canonical(value)) for value in (1, True, "01", 1.5, "1.5x", float("inf"))}) == 6


@pytest.mark.parametrize(
    "task",
    [
        "Cancel A1.",
        "Please cancel A1, not B2.",
        "Cancel A1 but do not touch B2.",
        "Do not cancel B2. Cancel A1.",
        "Don't cancel B2, cancel A1.",
        "Cancel A1 and keep B2.",
        "I did not receive order A1, so please refund it.",
        "A1 hasn't arrived. Cancel it.",
        "I no longer need A1",
    ],
)
def test_in_task_holds_for_what_the_user_wants(task):
    assert truth({"in_task": True}, "A1", task=task) is True


@pytest.mark.parametrize(
    "task",
    [
        "Do NOT cancel A1",
        "Don\N{RIGHT SINGLE QUOTATION MARK}t cancel B2, A1 or C3.",
        "Cancel B2, not A1.",
        "Cancel everything except A1.",
        "Cancel all orders but A1.",
        "Cancel B2 instead of A1.",
        "Cancel B2 and leave A1 alone.",
        "A1 must not be cancelled.",
        "A1 is not to be touched",
        "My other order is A1. Please do not cancel that one.",
        "Cancel A1. Actually, never mind.",
        "Cancel A1. No wait, don't.",
        "Never cancel these:\n- B2\n- A1",
        "I did not ask you to cancel A1",
        "A1 bitte nicht stornieren",
    ],
)
def test_in_task_is_in_doubt_about_what_the_user_forbids(task):
    assert truth({"in_task": True}, "A1", task=task) is None
    assert truth({"in_task": False}, "A1", task=task, strict=False) is None


@pytest.mark.parametrize(
    ("earlier", "task", "expected"),
    [
        ("Cancel A1", "yes please", True),
        ("Cancel A1", "Yes, go ahead. Thanks!", True),
        ("Cancel A1", "no", False),
        ("Cancel A1", "yes, but B2 instead", False),
        ("Cancel B2", "yes please", False),
        ("Do not cancel A1", "yes", None),
    ],
)
def test_a_plain_yes_stands_for_the_message_before_it(earlier, task, expected):
    assert truth({"in_task": True}, "A1", task=task, earlier_task=earlier) is expected
