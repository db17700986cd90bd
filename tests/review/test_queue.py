"""The queue's server. The same screen in a browser is in test_queue_browser.py."""

import html
import re
from datetime import date, datetime, timedelta
from itertools import pairwise

import httpx
import pytest
import sqlalchemy as sql
from conftest import bash, call

from guardrail.adapters.langchain.scripted import ScriptedModel, answers
from guardrail.review import queue, search
from guardrail.storage.log import timestamp
from guardrail.storage.tables import Section

UNSURE = "npm run lint"
PUSH = "git push origin v1.2.0"
TOOLS = [{"name": "weather", "description": "The forecast."}, {"name": "send_email", "description": "Sends mail."}]


def team(instructions="Which team?", answers=("billing", "technical")):
    question = {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(answers)}
    return {"team": {"question": question}}


def sections(page, **query):
    """The heading and the count of each section."""
    return re.findall(r'<h2>([\w ]+) <span>.*?data-count="(\d+)"', page.get(**query).text)


def test_interruptions_come_first_then_samples_escalations_and_other_doubts(desk):
    page, unsure = desk(audit=0), {"queued": "unsure", "random": False}
    many = page.decide(*[UNSURE] * 3, **unsure, probabilities={"read": 0.9}, action="allow", decided_by="person")
    [one] = page.decide("ls 'unclosed", **unsure, probabilities={"read": 0.5})
    samples = page.decide("pwd", "ls 'also unclosed", queued="audit", random=True)
    [miss] = page.decide({"gate": "route", "request": "Will it rain?", "tools": TOOLS}, queued="miss", random=False)
    [judged] = page.decide("ls 'judged", **unsure, action="allow", decided_by="judge")
    [doubt] = page.decide(result(""), **unsure)
    [confident] = page.decide(PUSH)
    assert page.groups() == [many[::-1], [one], [samples[1]], [samples[0]], [miss], [judged], [doubt]]
    assert sections(page) == [
        ("Interruptions", "4"),
        ("Random samples", "2"),
        ("Escalations", "2"),
        ("Other doubts", "1"),
    ]
    assert page.groups(show="unlabelled", action="ask") == [[confident], [samples[1]], [one], many[::-1]]


def test_many_unsure_results_do_not_bury_an_older_call(desk, monkeypatch):
    monkeypatch.setattr(queue, "LATER_BATCH", 2)
    monkeypatch.setattr(queue, "MOST_COUNTED", 4)
    page = desk(audit=0)
    asked = page.decide("ls 'unclosed")
    page.decide(*(result("", f"tool{n}") for n in range(5)), queued="unsure", random=False, action="allow")
    assert page.groups()[0] == asked and len(page.groups()) == 3
    assert 'Over <span class="count" data-count="5">' in page.get().text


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
    assert "differ too much" in page.label(expected[1] + expected[2], "work").text
    assert all(command in page.card(expected[0]) for command in alike[0])


def test_a_card_shows_the_part_the_judge_and_the_neighbours(desk):
    judge = ScriptedModel(replies=[answers("destroy")] * 6, judges=True)
    page = desk(judge=judge, approver=lambda request: True, risk={"threshold": 1})
    commands = ["echo far", "echo one", "echo two", f"pwd && {UNSURE}", "echo three"]
    ids = page.decide(*(bash(command, conversation="c") for command in commands), bash("echo other", conversation="d"))
    card = page.card([ids[3]])
    assert re.findall(r'class="marked">.*?<code.*?>(.*?)</code>', card, re.S) == [UNSURE]
    assert "said <b>destroy</b>" in card and "is not a label" in card and 'aria-pressed="true"' not in card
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
    assert {page.label(ids, label).status_code for label in bad} == {400}
    for seen, label in pairwise([None, *good]):
        assert page.label(ids, label, seen).status_code == 204
        assert (logged()[0]["label"], logged()[0]["labelled_by"]) == (label, "person")
        assert (page.groups(), page.groups(show="labelled")) == ([], [ids])
        assert page.get("/gates").status_code == 200
    page.label(ids, None, good[-1])
    assert "label" not in logged()[0] and page.groups() == [ids]


def test_a_reworded_question_takes_no_labels_on_its_old_rows(desk):
    ids = desk(gates=team()).decide({"gate": "team", "state": "Refund me"})
    page = desk(gates=team("Who is to blame?"))
    assert page.groups() == []
    assert "1 more cannot be labelled" in page.get().text and "(1 waiting) has been reworded" in page.get().text
    assert "no longer asks" in page.label(ids, "billing").text
    assert "no longer in the log" in page.label(["gone"], "billing").text
    assert "This policy has no gate <code>team</code>" in desk().get().text
    assert "cannot be labelled" not in desk(gates=team()).get().text


def test_a_label_replaces_only_the_label_that_was_seen(desk, logged):
    page = desk()
    ids = page.decide(PUSH, PUSH)
    page.label(ids[:1], "publish")
    for label, seen in [("work", None), (None, "work")]:
        assert "meanwhile, perhaps in another tab" in page.label(ids, label, seen).text
    assert [row.get("label") for row in logged()] == ["publish", None]
    assert page.label([ids[0], "deleted"], None, "publish").status_code == 204
    assert "label" not in logged()[0]


def test_filters(desk):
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
    for query in ({"since": "soon"}, {"until": "0001-01-01"}, {"before": 10**30}):
        assert (reply := page.get(**query)).status_code == 400 and f"`{next(iter(query))}`" in reply.text


def test_older_pages_count_all_that_waits_and_lead_back_when_finished(desk, monkeypatch):
    monkeypatch.setattr(queue, "LATER_BATCH", 2)
    page = desk()
    old, middle, new = ([row_id] for row_id in page.decide("pwd", "npm publish", PUSH))
    link = httpx.URL(html.unescape(re.search(r'id="older" href="(.*?)"', page.get().text)[1]))
    older = {"before": link.params.get_list("before")}
    assert (page.groups(), page.groups(**older), page.groups(keep=old)) == ([new, middle], [old], [new, middle, old])
    assert sections(page, **older) == [("Random samples", "3")]
    page.label(old, "read")
    assert page.groups(**older) == [new, middle] and sections(page, **older) == [("Random samples", "2")]


def test_search_finds_words_in_what_a_step_says_and_not_in_how_it_is_stored(desk, monkeypatch):
    monkeypatch.setattr(search, "_PAGE", 2)
    page = desk()
    russian = page.decide({"gate": "done", "task": "Привет, это сбой", "message": "Straße, 1\u202f200\xa0€"})
    agent = page.decide(bash("ssh-agent -s", agent="ops", conversation="c-4431"))
    port = page.decide(call("connect", {"port": 443, "hosts": ["a\\b"]}, task="word " * 300 + "Zebra"))
    ruled = page.decide("pwd", reason="Überall verboten.")
    for words, expected in [
        ("agent", [agent]),
        ("arguments", []),
        ("443", [port]),
        ("u043f", []),
        ("привет", [russian]),
        ("СБОЙ  привет", [russian]),
        ("привет ssh", []),
        ("STRASSE 1 200 €", [russian]),
        ("zebra connect a\\b", [port]),
        ("c-4431 OPS", [agent]),
        ("überall pwd", [ruled]),
        ("pwd " * 120, [ruled]),
    ]:
        assert page.groups(search=words) == expected, words


def test_spaces_and_joiners_of_real_text_are_shown_as_they_are(desk):
    page, texts = desk(), ["1\u202f200\xa0€", "東京\u3000駅", "👩\u200d💻", "می\u200cشود"]
    ids = page.decide({"gate": "done", "task": "r\u200dm a\u200f\u200fb", "message": " ".join(texts)})
    card = page.card(ids)
    assert f'dir="auto">{" ".join(texts)}</pre>' in card and "r\\u200dm a\\u200f\\u200fb" in card
    for text in [*texts, "r\u200dm"]:
        assert f'name="search" value="{text}"' in page.get(search=text).text and page.groups(search=text) == [ids]


@pytest.mark.parametrize(
    ("question", "keys"),
    [
        ({"type": "score", "criteria": ["calm", "cross", "furious"]}, {"0": "0", "1": "1", "2": "2"}),
        ({"type": "choice", "criteria": dict.fromkeys(["none", "3", "1"])}, {"2": "none", "3": "3", "1": "1"}),
    ],
)
def test_an_answer_that_is_a_digit_has_that_key(desk, question, keys):
    page = desk(gates={"mood": {"question": question}})
    card = page.card(page.decide({"gate": "mood", "state": "Well!"}))
    assert dict(re.findall(r"""data-key="(\d)".*? value='"(\w+)"'""", card)) == keys


def test_a_group_names_each_of_its_folders(desk):
    page = desk()
    page.decide(*(bash("git status", cwd=f"/home/user/{name}") for name in ("shop", "blog", "shop")))
    [ids] = page.groups()
    card = page.card(ids)
    assert re.findall(r'<dd dir="auto">(.*?)</dd>', card) == ["/home/user/shop", "/home/user/blog"]
    assert re.findall(r"<small>in (.*?)</small>", card) == ["/home/user/shop", "/home/user/blog"]


def test_a_result_that_was_logged_as_a_hash_says_so(desk, logged):
    page = desk(audit=0)
    card = page.card(page.decide(result("12 passed in 0.21s") | {"exit_code": 0}))
    assert "[not stored" in card and "null" not in card and logged()[0]["result_hash"] not in card


def test_an_empty_queue_says_what_to_do_and_which_log_it_reads(desk):
    page = desk(audit=0)
    assert "Run an agent with Guardrail" in page.get().text and str(page.log.database.file) in page.get().text
    page.decide("pwd")
    assert "Nothing is waiting" in page.get().text and "Nothing matches" in page.get(search="ls").text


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


def test_the_queue_never_reads_the_whole_table(desk):
    page, plans = desk(gates=team()), []
    ids = page.decide(*[bash(PUSH, agent="agent-1", conversation="c")] * 3)
    with page.log.database.transaction() as connection:
        driver = connection.connection.driver_connection

    @sql.event.listens_for(connection, "before_cursor_execute")
    def explain(connection, cursor, statement, parameters, *_):
        plans.extend(step[-1] for step in driver.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    page.card(page.groups(agent="agent-1", action="ask", since="2020-01-01")[0])
    page.groups(gate="team", keep=ids)
    page.groups(show="labelled")
    scans = {step.removeprefix("SCAN decisions") for step in plans if step.startswith("SCAN decisions")}
    assert scans == {" USING COVERING INDEX own_questions", " USING COVERING INDEX labelled"}
    assert sum("COVERING INDEX waiting" in step for step in plans) == 2 * len(Section)
