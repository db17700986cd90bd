"""The queue in Chromium."""

import json

import pytest
from browsing import POLICY, PUSH, press, shows
from conftest import bash
from playwright.sync_api import expect

from guardrail import Guard
from guardrail.gates.audits import set_review
from guardrail.review import queue
from guardrail.storage.retention import delete_conversation


@pytest.fixture
def guard(policy):
    return Guard(policy(json.dumps(POLICY)), approver=lambda request: True)


def test_one_key_labels_a_group_and_undo_takes_it_back(guard, visit, logged):
    for command in ("npm publish", "git commit -m one", "git commit -m two", PUSH):
        guard.decide(bash(command))
    page = visit()
    press(page, "4", showing=PUSH)
    press(page, "2", showing="commit")
    press(page, "u", showing="npm publish")
    expect(page.locator("#status")).to_have_text("Undone: git commit -m two")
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
    expect(page.locator("#status")).to_have_text("Undone: npm publish")
    assert [row.get("label") for row in logged()] == [None, None, "publish"]


def test_many_answers_and_several_tools_have_a_picker(guard, visit, logged):
    tools = [{"name": name} for name in ("weather", "send_email", "calendar")]
    guard.custom("topic", "Something else")
    guard.custom("topic", "I want a refund")
    guard.route("Hello", tools)
    guard.route("Mail me the forecast", tools)
    page = visit()
    press(page, "p", showing="forecast")
    page.keyboard.type("wea\n")
    page.get_by_role("checkbox", name="send_email").click()  # with no Ctrl
    page.keyboard.press("Enter")
    press(page, "0", showing="Hello")
    press(page, "1", showing="refund")
    press(page, "p", showing="Something else")
    assert (page.locator(".choice").count(), page.locator("#picker li").count()) == (9, 77)
    page.keyboard.type("topic 7\n")
    expect(page.locator("#matches")).to_have_text("0 waiting")
    assert [row["label"] for row in logged()] == ["topic 7", "refund", [], ["send_email", "weather"]]


def test_undo_shows_the_undone_call_after_a_reload_or_another_filter(guard, visit, logged, monkeypatch):
    for command in ("pwd", "npm publish", PUSH):
        guard.decide(bash(command))
    page = visit()
    press(page, "j", showing=PUSH)
    press(page, "4", showing="npm publish")
    shows(page, "pwd")
    expect(page.locator("#matches")).to_have_text("2 waiting")
    page.reload()
    press(page, "u", showing=PUSH)
    expect(page.locator("#status")).to_have_text("Undone: npm publish")
    press(page, "2", showing="npm publish")
    press(page, "/", showing="pwd")
    page.keyboard.type("push\n")
    expect(page.locator("#matches")).to_have_text("1 waiting")
    assert [row.get("label") for row in logged()] == [None, "work", None]
    monkeypatch.setattr(queue, "LATER_BATCH", 1)  # newer rows have pushed it off the page
    press(page, "u", showing=PUSH)
    shows(page, "npm publish")


def test_what_was_unticked_is_the_next_card(guard, visit, logged):
    for command in ("git commit -m one", "git commit -m two", PUSH):
        guard.decide(bash(command))
    page = visit()
    press(page, "j", showing=PUSH)
    page.get_by_label("git commit -m one").uncheck()
    press(page, "2", showing="commit -m two")
    shows(page, "commit -m one")
    assert [row.get("label") for row in logged()] == [None, "work", None]


def test_a_label_from_another_tab_is_neither_overwritten_nor_undone(guard, visit, logged):
    *_, other, newest = (guard.decide(bash(command)).id for command in ("pwd", "npm publish", PUSH))
    page = visit(refusals=True)
    press(page, "4", showing=PUSH)
    shows(page, "npm publish")
    set_review(guard.log, other, "system")
    set_review(guard.log, newest, "destroy")
    press(page, "4", showing="npm publish")
    expect(page.locator("#status")).to_contain_text("Nothing was saved: That step has been labelled “system” meanwhile")
    press(page, "u", showing="pwd")
    expect(page.locator("#status")).to_contain_text(f"Not undone: {PUSH}. That step has been labelled “destroy”")
    assert [row.get("label") for row in logged()] == [None, "system", "destroy"]


def test_undo_passes_over_a_deleted_row(guard, visit, logged):
    for command in ("pwd", "npm publish", PUSH):
        guard.decide(bash(command, conversation=command))
    page = visit(refusals=True)
    press(page, "4", showing=PUSH)
    press(page, "4", showing="npm publish")
    shows(page, "pwd")
    delete_conversation(guard.log.database, "npm publish")
    press(page, "u", showing="pwd")
    expect(page.locator("#status")).to_contain_text("no longer in the log")
    page.reload()
    press(page, "u", showing="pwd")
    expect(page.locator("#status")).to_have_text(f"Undone: {PUSH}")
    assert not any("label" in row for row in logged())


def test_a_saved_label_is_reported_as_saved_when_the_next_card_fails(guard, visit, logged):
    for command in ("pwd", PUSH):
        guard.decide(bash(command))
    page = visit()
    shows(page, PUSH)
    page.evaluate("{ const real = fetch; fetch = (to, as) => /card/.test(to) ? Promise.reject() : real(to, as) }; 0")
    page.keyboard.press("4")
    expect(page.locator("#card")).to_contain_text("This card cannot be shown")
    expect(page.locator("#status")).to_have_text("Labelled 1 step publish.")
    assert [row.get("label") for row in logged()] == [None, "publish"]


def test_the_step_and_all_its_answers_are_in_view_at_every_width(guard, visit):
    guard.custom("topic", "שלום, אני רוצה החזר (100).")
    guard.decide(bash(" && ".join([PUSH] * 20), task="Release it. " * 100))
    page = visit()
    shows(page, PUSH)
    lines_of_names = """[...document.querySelectorAll(".choice b")].flatMap((b) => [...b.childNodes]).map((word) => {
        const range = new Range();
        range.selectNodeContents(word);
        return range.getClientRects().length;
    })"""
    for width, height in [(1280, 720), (900, 700), (390, 740)]:
        page.set_viewport_size({"width": width, "height": height})
        for button in [*page.locator(".choice").all(), page.locator("#undo")]:
            expect(button).to_be_in_viewport(ratio=0.99)
        expect(page.locator(".subject")).to_be_in_viewport()
        assert max(page.evaluate(lines_of_names)) == 1
        assert page.evaluate("document.documentElement.scrollWidth") == width
    press(page, "j", showing=PUSH)
    shows(page, "שלום")
    expect(page.locator(".subject")).to_have_css("direction", "rtl")
