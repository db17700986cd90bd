"""The review page in Chromium."""

import json

import pytest
from browsing import MARKUP, POLICY, press
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from playwright.sync_api import expect

from guardrail import Guard
from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls


@pytest.fixture
def guard(policy):
    return Guard(policy(json.dumps(POLICY)), approver=lambda request: True)


def test_logged_markup_stays_text_on_every_page(guard, visit, logged):
    for n in range(3):
        guard.risk(f"send_email{MARKUP}", {"body": MARKUP}, agent=MARKUP, conversation=f"{MARKUP}{n}", task=MARKUP)
    guard.custom("topic", MARKUP, conversation=f"{MARKUP}0")
    page = visit()

    def is_inert():
        return page.evaluate("window.ran") is None and not page.locator("main script, main img").count()

    press(page, "p", showing=MARKUP)
    assert is_inert()
    page.locator("#picker").get_by_label(MARKUP).check()
    page.keyboard.press("Enter")
    expect(page.locator("#members")).to_contain_text(MARKUP)
    assert is_inert() and logged()[-1]["label"] == MARKUP
    page.get_by_label("Search").fill(MARKUP)
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**search=*")
    expect(page.get_by_label("Search")).to_have_value(MARKUP)
    expect(page.locator("#matches")).to_have_text("3 waiting")
    page.get_by_role("link", name="Gates").click()
    expect(page.locator("[data-gate=topic] figure")).to_have_count(3)
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#most")).to_contain_text(MARKUP)
    assert is_inert() and page.locator("#agents option").get_attribute("value") == MARKUP
    page.get_by_role("link", name="Rules", exact=True).click()
    page.get_by_role("button", name="Copy").click()
    expect(page.locator(".copy")).to_have_text("Copied")
    assert is_inert() and json.dumps(MARKUP) in page.evaluate("navigator.clipboard.readText()")


def test_an_agent_pauses_a_person_approves_and_the_call_runs_once(visit, guard, logged, tmp_path):
    refunded, thread = [], {"configurable": {"thread_id": "ticket-4711"}}

    @tool
    def refund(order: str, amount: float) -> str:
        """Refund an order."""
        refunded.append(amount)
        return "The refund was issued."

    page = visit()
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_text("No ask is waiting.")).to_be_visible()
    model = ScriptedModel(
        replies=[calls(("refund", {"order": f"A2 {MARKUP}", "amount": 900})), "It is refunded.", "Yes."]
    )
    middleware = [GuardrailMiddleware(guard.policy_file, approver="inbox", agent="support")]
    agent = create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver())
    assert "__interrupt__" in agent.invoke({"messages": ["Refund order A2."]}, thread)
    paused = agent.get_state(thread).config

    expect(page.locator(".waiting")).to_contain_text(MARKUP)
    page.get_by_label("Answering as").fill("ops")
    page.get_by_label("Note").fill("The parcel was lost.")
    page.screenshot(path=tmp_path / "inbox.png")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".outcome")).to_have_text("Approved by ops.")
    assert refunded == [] and page.evaluate("window.ran") is None

    for config in (thread, paused):
        agent.invoke(Command(resume=True), config)
    assert refunded == [900]
    verdict = logged(gate="risk")[0]["verdict"]
    assert (verdict["answered_by"], verdict["note"], verdict["ran"]) == ("ops", "The parcel was lost.", True)
