"""The review page in Chromium."""

import json
import shutil
import socket
import threading

import pytest
import uvicorn
from conftest import bash
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from playwright.sync_api import expect, sync_playwright

from guardrail import Guard
from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls
from guardrail.review.app import create_app

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

PUSH = "git push origin v1.2.0"
MARKUP = "</pre>'\"><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
TOPICS = ["refund", *(f"topic {n}" for n in range(75)), MARKUP]
POLICY = {"audit": 1, "gates": {"topic": {"question": {"type": "choice", "criteria": dict.fromkeys(TOPICS)}}}}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def guard(policy):
    return Guard(policy(json.dumps(POLICY)), approver=lambda request: True)


@pytest.fixture
def visit(browser, guard):
    """Opens the queue. Afterwards, checks that the page raised no error and told nobody its address."""
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(create_app(guard.log, guard.policy_file, "t"), log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    page, errors, requests = browser.new_page(permissions=["clipboard-read", "clipboard-write"]), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))  # as are breaches of the content policy
    page.on("request", lambda request: requests.append((request.url, request.headers.get("referer"))))

    def open_queue():
        page.goto(f"{origin}/queue?token=t")
        return page

    yield open_queue
    page.close()
    server.should_exit = True
    thread.join()
    assert errors == []
    assert all(url.startswith(f"{origin}/") and not referer for url, referer in requests)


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


def test_logged_markup_stays_text_on_every_page(guard, visit, logged):
    for n in range(3):
        guard.risk(f"send_email{MARKUP}", {"body": MARKUP}, agent=MARKUP, conversation=f"{MARKUP}{n}", task=MARKUP)
    guard.custom("topic", MARKUP, conversation=f"{MARKUP}0")
    page = visit()

    def is_inert():
        return page.evaluate("window.ran") is None and not page.locator("main script, main img").count()

    press(page, "p", showing=MARKUP)
    assert is_inert()
    page.locator("#picked").select_option(label=MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#members")).to_contain_text(MARKUP)
    assert is_inert() and logged()[-1]["label"] == MARKUP
    page.get_by_label("Search").fill(MARKUP)
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**search=*")
    expect(page.get_by_label("Search")).to_have_value(MARKUP)
    expect(page.locator("#matches")).to_have_text("3 waiting")
    page.get_by_role("link", name="Gates").click()
    expect(page.locator("[data-gate=topic] svg")).to_have_count(3)
    page.get_by_role("link", name="Rules").click()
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
