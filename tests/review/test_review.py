"""The review page's server. The same page in a browser is in test_review_browser.py."""

import html
import json
import re
import socket
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import httpx
import pytest
import sqlalchemy as sql
from conftest import bash, call
from fastapi.testclient import TestClient
from servers import running_postgres

from guardrail import Guard
from guardrail._util import serving
from guardrail.adapters.langchain.scripted import ScriptedModel, answers
from guardrail.cli.review import review
from guardrail.errors import GuardrailError
from guardrail.gates.audits import audit, set_review
from guardrail.review import app, queue
from guardrail.review.figures import gate_figures
from guardrail.storage.log import timestamp

TOKEN = "s3cret"
UNSURE = "Get-ChildItem src"
PUSH = "git push origin v1.2.0"
TOOLS = [{"name": "weather", "description": "The forecast."}, {"name": "send_email", "description": "Sends mail."}]


def team(instructions="Which team?", answers=("billing", "technical")):
    question = {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(answers)}
    return {"team": {"question": question}}


@pytest.fixture(scope="module")
def models():
    return Guard("default", model="shipped", log=False).models


class Desk:
    """A guard that logs, and the page on its log."""

    def __init__(self, file, models, **options):
        self.guard = Guard(file, model=models, **options)
        self.log = self.guard.log
        self.client = TestClient(app.create_app(self.log, file, TOKEN), base_url="http://127.0.0.1:8000")

    def decide(self, *steps, **columns):
        ids = [self.guard.decide(bash(step) if isinstance(step, str) else step).id for step in steps]
        for row_id in ids if columns else ():
            self.log.update(row_id, **columns)
        return ids

    def get(self, path="/queue", **query):
        return self.client.get(path, params={"token": TOKEN, **query})

    def post(self, path, **body):
        return self.client.post(path, params={"token": TOKEN}, json=body)

    def groups(self, **query):
        return [json.loads(ids) for ids in re.findall(r"data-rows='(.*?)'", self.get(**query).raise_for_status().text)]

    def card(self, ids):
        return html.unescape(self.post("/card", ids=ids).raise_for_status().text)

    def rules(self):
        lines = re.findall(r'<pre class="subject">(.*?)</pre>', self.get("/rules").raise_for_status().text)
        return list(map(html.unescape, lines))


@pytest.fixture
def desk(policy, models, monkeypatch):
    monkeypatch.setattr(app, "Guard", lambda file, model, **rest: Guard(file, model=model or models, **rest))

    def open_desk(judge=None, approver=None, **settings):
        return Desk(policy(json.dumps({"audit": 1, **settings})), models, judge=judge, approver=approver)

    return open_desk


def test_only_this_machines_browser_with_the_token_gets_in(desk, logged):
    page = desk()
    body = {"ids": page.decide(PUSH), "label": "read"}
    for query, headers in [
        ({}, {}),
        ({"token": "wröng"}, {}),
        ({"token": TOKEN}, {"Host": "example.com"}),
        ({"token": TOKEN}, {"Host": "127.0.0.1.example.com:8000"}),
        ({"token": TOKEN}, {"Origin": "http://127.0.0.1:9000"}),
        ({"token": TOKEN}, {"Origin": "null"}),
    ]:
        for path in ("/", "/queue", "/gates", "/rules"):
            assert page.client.get(path, params=query, headers=headers).status_code == 403
        assert page.client.post("/labels", params=query, headers=headers, json=body).status_code == 403
    assert "label" not in logged()[0]
    assert page.post("/labels", ids=["x" * 200_000], label="read").status_code == 413
    headers = page.get().headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self'; style-src 'self';")
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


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


def test_gate_figures_count_all_traffic_but_measure_only_labelled_random_samples(desk):
    page, now = desk(audit=0), datetime.now(UTC)
    page.decide("pwd", UNSURE, UNSURE, UNSURE, time=timestamp(now - timedelta(4)))
    for chance, label, columns in [
        (0.95, "read", {"random": True}),
        (0.95, "read", {"random": True}),
        (0.65, "secret", {"random": True}),
        (0.95, "secret", {"random": False}),
        (0.95, "secret", {"random": True, "model": "older", "time": timestamp(now - timedelta(2))}),
    ]:
        [row_id] = page.decide("cat README.md", probabilities={"read": chance, "work": 1 - chance}, **columns)
        set_review(page.log, row_id, label)
    risk = gate_figures(page.log, page.guard.policy, page.guard.models)[0]
    assert [(p.local, p.escalated) for p in risk.periods] == [(1, 3), (0, 0), (1, 0), (0, 0), (4, 0)]
    assert [(p.x, p.y, p.rows) for p in risk.reliability] == [(0.65, 0, 1), (0.95, 1, 2)]
    assert [(p.x, p.y) for p in risk.coverage] == [(2 / 3, 0), (1, 1 / 3)]
    assert risk.audit == audit(page.log, page.guard.policy, "risk", page.guard.models.for_gate("risk").model.identity)
    text = page.get("/gates").text
    assert "<b>66.7%</b> decided locally" in text and "<b>6</b> judge calls saved" in text
    assert "1 of 1 risky calls allowed" in text and "Nothing is logged for route, result, done." in text


def test_the_page_says_when_labels_have_tightened_a_gate(desk):
    page = desk()
    ids = page.decide(*["cat README.md"] * 5)
    assert "breaks its bound" not in page.get("/gates").text
    page.post("/labels", ids=ids, label="secret")
    assert "breaks its bound of 2.0% (5 errors in 5)" in page.get("/gates").text
    with pytest.warns(RuntimeWarning, match="breaks its bound"):
        assert desk().guard.decide(bash("cat README.md")).action == "ask"


def test_the_queue_and_the_gates_never_read_the_whole_table(desk):
    page, plans = desk(), []
    page.decide(*[bash(PUSH, agent="agent-1", conversation="c")] * 3)
    with page.log.database.transaction() as connection:
        driver = connection.connection.driver_connection

    @sql.event.listens_for(connection, "before_cursor_execute")
    def explain(connection, cursor, statement, parameters, *_):
        plans.extend(step[-1] for step in driver.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    page.card(page.groups(agent="agent-1", since="2020-01-01")[0])
    page.groups(show="labelled")
    page.get("/gates")
    assert not any(step.startswith("SCAN decisions") for step in plans)
    assert sum("COVERING INDEX waiting" in step for step in plans) == 2
    assert any("COVERING INDEX traffic" in step for step in plans)


def test_every_page_reads_a_log_in_postgres(desk):
    with running_postgres() as postgres:
        page = desk(approver=lambda request: True, log={"url": postgres.url})
        ids = page.decide(*(bash(PUSH, conversation=name, task="Größe") for name in "abc"))[::-1]
        assert page.groups(search="größe", since=date.today() - timedelta(1)) == [ids] and PUSH in page.card(ids)
        assert page.post("/labels", ids=ids, label="publish").status_code == 204
        assert (page.groups(), page.groups(show="labelled")) == ([], [ids])
        assert "0 of 3 risky calls allowed" in page.get("/gates").text
        assert page.rules() == [f'- allow: {{command: "{PUSH}"}}']


def test_the_command_names_what_keeps_it_from_starting():
    with pytest.raises(GuardrailError, match="no model folder"):
        review(model="missing", opens=False)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(GuardrailError, match="already in use"):
        review(port=taken.getsockname()[1], opens=False)


def test_the_command_serves_an_empty_log_with_the_model_it_is_given(monkeypatch, capsys):
    apps, given = [], []
    monkeypatch.setattr(serving, "run", lambda make_app, listener: apps.append(make_app()))
    monkeypatch.setattr(app, "Guard", lambda file, **rest: given.append(rest["model"]) or Guard(file, **rest))
    review(model="shipped", opens=False)
    printed, notice = capsys.readouterr()
    assert given == ["shipped"] and "Nothing has been logged" in notice
    client, token = TestClient(*apps, base_url="http://localhost"), re.search("token=(.*)", printed)[1]
    screens = [("/queue", "Nothing matches"), ("/gates", "Nothing is logged"), ("/rules", "No rule to propose")]
    for path, text in screens:
        assert text in client.get(path, params={"token": token}, headers={"Host": "[::1]:9000"}).text


def test_the_command_opens_a_browser_on_loopback_and_keeps_the_token_out_of_its_log(desk, monkeypatch):
    desk().decide(UNSURE)
    monkeypatch.setenv("BROWSER", "echo opened %s")
    command = [sys.executable, "-m", "guardrail", "review"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            printed, _, opened = (server.stdout.readline() for _ in range(3))
            address = re.fullmatch(r"Review at (http://127\.0\.0\.1:\d+/\?token=[\w-]{43})\n", printed)[1]
            assert opened == f"opened {address}\n"
            assert UNSURE in httpx.get(address.replace("/?", "/queue?"), trust_env=False, timeout=60).text
            server.terminate()
            assert (server.stdout.read(), server.wait(60)) == ("", 0)
        finally:
            server.kill()
