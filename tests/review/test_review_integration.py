"""The whole page in Chromium, on a log in PostgreSQL, with a judge that is reached through the real OpenAI client."""

import json

import pytest
from conftest import bash
from langchain_openai import ChatOpenAI
from playwright.sync_api import expect
from servers import chat_completions, running_postgres

from guardrail import Guard

TEAM = {"question": {"type": "choice", "criteria": dict.fromkeys(["billing", "technical"])}}
CLEARED, STOPPED = "pytest -q", "npm run lint"
PUSH = "git push origin v1.2.0"


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def provider():
    def answer_to(evidence):
        return "read" if CLEARED in evidence else "publish" if STOPPED in evidence else "billing"

    with chat_completions(answer_to) as (address, requests):
        yield address, requests


@pytest.fixture
def guard(policy, postgres, provider, models):
    doubting = {"audit": 0, "risk": {"threshold": 0.9999}, "gates": {"team": TEAM}}
    file = policy(json.dumps({"log": {"url": postgres.new_schema()}, **doubting}))
    judge = ChatOpenAI(model="gpt-4.1", base_url=provider[0], api_key="test")
    return Guard(file, model=models, judge=judge, approver=lambda request: True)


def card_of(page, text):
    expect(page.locator("#card[aria-busy=false] .subject").first).to_contain_text(text)
    return page.locator("#card")


def test_a_person_corrects_the_judge_and_takes_it_back(guard, provider, visit, home):
    def labels():
        return [(row["label"], row["labelled_by"]) for row in guard.log.rows()]

    for command in (STOPPED, STOPPED, CLEARED):
        guard.decide(bash(command))
    judged = [("publish", "judge"), ("publish", "judge"), ("read", "judge")]
    assert (len(provider[1]), labels()) == (3, judged)

    page = visit()
    expect(page.locator("aside h2")).to_contain_text(["Interruptions 2", "Escalations 1"])
    expect(card_of(page, STOPPED).locator("#second-opinion")).to_have_text("said publish")
    page.keyboard.press("2")
    expect(card_of(page, CLEARED).locator("#second-opinion")).to_have_text("said read")
    expect(page.locator("#matches")).to_have_text("1 waiting")
    assert labels() == [("work", "person"), ("work", "person"), ("read", "judge")]

    page.reload()
    card_of(page, CLEARED)
    page.keyboard.press("u")
    card_of(page, STOPPED)
    expect(page.locator("#matches")).to_have_text("3 waiting")
    assert (len(provider[1]), labels()) == (3, judged)  # showing a card asks the judge nothing
    assert not list(home.glob("*.sqlite"))


def test_search_and_filters_work_in_postgres(guard, visit):
    guard.custom("team", "Привет, где счёт?\0")
    guard.log.update(guard.custom("team", "An old question").id, question="reworded")
    guard.decide(bash(STOPPED, agent="ops", task="word " * 300 + "Größe"))
    page = visit()
    expect(page.locator("#outdated")).to_contain_text("1 more cannot be labelled")
    for words, found in [("СЧЁТ привет", "Привет"), ("grösse LINT", STOPPED), ("agent", None), ("100%_\\", None)]:
        page.get_by_label("Search").fill(words)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator(".entry code")).to_contain_text([found] if found else [])
        expect(page.locator("#matches")).to_have_text(f"{bool(found):d} waiting")
    page.get_by_role("link", name="clear the filters").click()
    page.get_by_role("link", name="All asks").click()
    expect(page.locator("#matches")).to_have_text("1 unlabelled")


def test_every_screen_reads_the_log_and_none_shows_its_password(guard, visit, postgres):
    page = visit()
    expect(page.locator("#card")).to_contain_text(f"127.0.0.1:{postgres.port}/postgres")
    screens = page.locator("nav a").all_inner_texts()
    for commands in ([], [PUSH] * 3 + [CLEARED]):
        for number, command in enumerate(commands):
            guard.decide(bash(command, conversation=str(number)))
        for screen in screens:
            with page.expect_navigation() as loaded:
                page.locator("nav").get_by_role("link", name=screen).click()
            assert loaded.value.status == 200 and postgres.PASSWORD not in loaded.value.text()
    page = visit("/rules")
    expect(page.locator("main")).to_contain_text(f'allow: {{command: "{PUSH}"}}')
