"""The queue in Chromium."""

import json

import pytest
from conftest import bash
from playwright.sync_api import expect

from guardrail import Guard

PUSH = "git push origin v1.2.0"
MARKUP = "</pre>'\"><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
TOPICS = ["refund", *(f"topic {n}" for n in range(75)), MARKUP]
POLICY = {"audit": 1, "gates": {"topic": {"question": {"type": "choice", "criteria": dict.fromkeys(TOPICS)}}}}


@pytest.fixture
def guard(policy):
    return Guard(policy(json.dumps(POLICY)), approver=lambda request: True)


def press(page, key, showing):
    """Presses a key once the card shows that text."""
    expect(page.locator("#card[aria-busy=false] .subject").first).to_contain_text(showing)
    page.keyboard.press(key)


def test_one_key_labels_a_group_and_undo_takes_it_back(guard, visit, logged):
    for command in ("npm publish", "git commit -m one", "git commit -m two", PUSH):
        guard.decide(bash(command))
    page = visit()
    press(page, "4", showing=PUSH)
    press(page, "2", showing="commit")
    press(page, "u", showing="npm publish")
    expect(page.locator("#status")).to_have_text("Undone.")
    assert [row.get("label") for row in logged()] == [None, None, None, "publish"]

    page.get_by_label("git commit -m two").uncheck()
    press(page, "2", showing="commit")
    expect(page.locator("#matches")).to_have_text("2 waiting")
    assert [row.get("label") for row in logged()] == [None, "work", None, "publish"]
    press(page, "u", showing="commit")  # also after the reload
    expect(page.locator("#matches")).to_have_text("3 waiting")

    press(page, "j", showing="commit")
    press(page, "/", showing="npm publish")
    page.keyboard.type("v1.2\n")  # digits that are typed here are no labels
    expect(page.locator("#matches")).to_have_text("0 waiting")
    page.get_by_label("Show").select_option("labelled")
    press(page, "x", showing=PUSH)
    expect(page.locator("#matches")).to_have_text("0 labelled")
    assert not any("label" in row for row in logged())


def test_an_undo_that_fails_can_be_tried_again(guard, visit, logged):
    for command in ("pwd", "npm publish", PUSH):
        guard.decide(bash(command))
    page = visit()
    press(page, "4", showing=PUSH)
    press(page, "4", showing="npm publish")
    press(page, "Escape", showing="pwd")
    page.evaluate("{ const real = fetch; fetch = async () => { fetch = real; throw 0; }; }; null")
    press(page, "u", showing="pwd")
    expect(page.locator("#status")).to_contain_text("Nothing was saved")
    press(page, "u", showing="pwd")
    expect(page.locator("#status")).to_have_text("Undone.")
    assert [row.get("label") for row in logged()] == [None, None, "publish"]


def test_many_answers_and_several_tools_have_a_picker(guard, visit, logged):
    tools = [{"name": name} for name in ("weather", "send_email", "calendar")]
    guard.custom("topic", "Something else")
    guard.custom("topic", "I want a refund")
    guard.route("Hello", tools)
    guard.route("Mail me the forecast", tools)
    page = visit()
    press(page, "p", showing="forecast")
    page.locator("#picked").select_option(["weather", "send_email"])
    page.keyboard.press("Enter")
    press(page, "0", showing="Hello")
    press(page, "1", showing="refund")
    press(page, "p", showing="Something else")
    assert (page.locator(".choice").count(), page.locator("#picked option").count()) == (9, 77)
    page.keyboard.type("topic 74\n")
    expect(page.locator("#matches")).to_have_text("0 waiting")
    assert [row["label"] for row in logged()] == ["topic 74", "refund", [], ["send_email", "weather"]]
