"""The queue's server. The same screen in a browser is in test_queue_browser.py."""

import html
import re
from datetime import date, datetime, timedelta

import httpx
import pytest
from conftest import bash, call

from guardrail.adapters.langchain.scripted import ScriptedModel, answers
from guardrail.review import queue
from guardrail.storage.log import timestamp

UNSURE = "Get-ChildItem src"
PUSH = "git push origin v1.2.0"
TOOLS = [{"name": "weather", "description": "The forecast."}, {"name": "send_email", "description": "Sends mail."}]


def team(instructions="Which team?", answers=("billing", "technical")):
    question = {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(answers)}
    return {"team": {"question": question}}


def test_random_samples_come_first_then_misses_then_the_largest_doubt(desk):
    page = desk(audit=0)
    [sample] = page.decide("pwd", queued="audit", random=True)
    [miss] = page.decide({"gate": "route", "request": "Will it rain?", "tools": TOOLS}, queued="miss", random=False)
    many = page.decide(*[UNSURE] * 3, queued="unsure", random=False, probabilities={"read": 0.6})
    [one] = page.decide("ls 'unclosed", queued="unsure", random=False, probabilities={"read": 0.5})
    [confident] = page.decide(PUSH)
    assert page.groups() == [[sample], [miss], many[::-1], [one]]
    assert [confident] in page.groups(show="unlabelled", action="ask")


def result(text, command="pytest"):
    return {"gate": "result", "tool": "bash", "arguments": {"command": command}, "result": text}


def test_steps_share_a_label_only_where_nothing_that_differs_bears_on_it(desk):
    page = desk(gates=team())
    alike = [
        ["git commit -m 'Fix it'", "git commit -m 'Try again'"],
        ["git branch -d old"],
        ["git branch -D old"],
        ["rm -rf /tmp/cache"],
        ["rm -rf /etc"],
        [result("3 passed, 0 failed in 0.21s"), result("3 passed,  0 failed in 1.50s")],
        [result("3 passed, 1 failed in 0.21s")],
        [result("A=1", "cat .env")],  # both are logged as withheld
        [result("No such file", "cat .env")],
        [{"gate": "team", "state": "Refund me"}, {"gate": "team", "state": " Refund  me"}],
        [{"gate": "team", "state": "Do not refund me"}],
    ]
    expected = [page.decide(*steps)[::-1] for steps in alike]
    facts = {"cwd": "/p", "project": "/p", "home": "/h"}
    expected += [page.decide("rm a.txt", facts=facts | {"losses": lost}) for lost in ({}, {"/p/a.txt": "/p/a.txt"})]
    assert sorted(page.groups()) == sorted(expected)
    assert "differ too much" in page.post("/labels", ids=expected[1] + expected[2], label="work").text
    assert all(command in page.card(expected[0]) for command in alike[0])


def test_a_card_shows_the_part_the_judge_and_the_neighbours(desk):
    page = desk(judge=ScriptedModel(replies=[answers("system")], judges=True), approver=lambda request: True)
    commands = ["echo far", "echo one", "echo two", f"pwd && {UNSURE}", "echo three"]
    ids = page.decide(*(bash(command, conversation="c") for command in commands), bash("echo other", conversation="d"))
    card = page.card([ids[3]])
    assert re.findall(r'class="marked">.*?<code.*?>(.*?)</code>', card, re.S) == [UNSURE]
    assert "said <b>system</b>" in card and "is not a label" in card and 'aria-pressed="true"' not in card
    assert re.findall(r"echo \w+", card) == ["echo one", "echo two", "echo three"]
    assert sum(map(float, re.findall(r'<progress value="(.*?)"', card))) == pytest.approx(1)
    assert [ids[3]] in page.groups()  # consent did not label it


@pytest.mark.parametrize(
    ("step", "good", "bad"),
    [
        (PUSH, ["publish"], ["allow", ["publish"], True, ""]),
        (result("Done"), ["ok", "failed"], ["done"]),
        ({"gate": "done", "task": "Fix it", "message": "Fixed."}, ["blocked"], ["ok"]),
        ({"gate": "route", "request": "Hi", "tools": TOOLS}, [[], ["weather", "send_email"]], ["weather", ["none"]]),
        ({"gate": "team", "state": {"text": "Refund me"}}, ["billing"], ["sales", []]),
    ],
)
def test_each_gate_takes_its_own_labels_and_gives_them_back(desk, logged, step, good, bad):
    page = desk(gates=team())
    ids = page.decide(step)
    assert "choice" in page.card(ids)
    assert {page.post("/labels", ids=ids, label=label).status_code for label in bad} == {400}
    for label in good:
        assert page.post("/labels", ids=ids, label=label).status_code == 204
        assert (logged()[0]["label"], logged()[0]["labelled_by"]) == (label, "person")
        assert (page.groups(), page.groups(show="labelled")) == ([], [ids])
        assert page.get("/gates").status_code == 200
    page.post("/labels", ids=ids, label=None)
    assert "label" not in logged()[0] and page.groups() == [ids]


def test_a_reworded_question_takes_no_labels_on_its_old_rows(desk):
    ids = desk(gates=team()).decide({"gate": "team", "state": "Refund me"})
    page = desk(gates=team("Who is to blame?"))
    assert page.groups() == []
    assert "no longer asks" in page.post("/labels", ids=ids, label="billing").text
    assert "no longer in the log" in page.post("/labels", ids=["gone"], label="billing").text


def test_filters_search_and_older_pages(desk, monkeypatch):
    page = desk()
    old = page.decide(bash("echo 100% Größe", agent="ops"), time=timestamp(datetime(2020, 5, 17, 23, 30)))
    push, done = page.decide(PUSH), page.decide({"gate": "done", "task": 'Say "hi"', "message": "hi"})
    for query, expected in [
        ({"gate": "done", "agent": "", "since": ""}, [done]),
        ({"agent": "ops"}, [old]),
        ({"action": "ask"}, [push]),
        ({"since": date.today() - timedelta(1)}, [done, push]),
        ({"since": "2020-05-17", "until": "2020-05-17"}, [old]),
        ({"search": "GIT PUSH"}, [push]),
        ({"search": "% Größe"}, [old]),
        ({"search": '"hi"'}, [done]),
        ({"search": "git_push"}, []),
        ({"search": "' OR 1=1 --\0"}, []),
    ]:
        assert page.groups(**query) == expected, query
    for query in ({"since": "soon"}, {"until": "0001-01-01"}, {"samples_before": 10**30}):
        assert (reply := page.get(**query)).status_code == 400 and f"`{next(iter(query))}`" in reply.text
    monkeypatch.setattr(queue, "BATCH", 2)
    older = httpx.URL(html.unescape(re.search(r'id="older" href="(.*?)"', page.get().text)[1]))
    assert (page.groups(), page.groups(**older.params)) == ([done, push], [old])


def test_odd_steps_are_shown_as_visible_text(desk):
    page = desk(log={"redact": {"fields": ["cwd", "arguments"]}})
    page.decide(PUSH, {"gate": "route", "request": "", "tools": []}, result(None))
    page.decide({"gate": "done", "task": "x" * 300_000, "message": "safe\u202e\x1b[2K\0\nnext"})
    cards = [page.card(ids) for ids in page.groups()]
    assert len(cards) == 4 and "safe\\u202e\\x1b[2K\\x00\nnext" in cards[0] and "not stored" in cards[0]
    assert page.rules() == []


def test_text_that_cannot_be_encoded_and_calls_that_made_the_guard_fail_break_no_page(desk, monkeypatch):
    page = desk(approver=lambda request: True, gates=team())
    steps = ["git push origin \ud83d", call("send_email", {"to\ud83d": "\ud83d"}), {"gate": "team", "state": "\ud83d"}]
    page.decide(*steps * 3)
    assert {"git push origin" in page.card(ids) for ids in page.groups()} == {True, False}
    assert page.get("/rules").status_code == 200
    monkeypatch.setattr("guardrail.gates.risk.training.render", lambda *_: 1 / 0)
    assert sum(map(len, page.groups())) == 9
