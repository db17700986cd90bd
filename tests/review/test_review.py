"""The review page's server. The same page in a browser is in test_review_browser.py."""

import re
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from conftest import bash
from fastapi.testclient import TestClient
from systems import IS_WINDOWS

from guardrail import Guard
from guardrail._util import serving
from guardrail.cli.review import review
from guardrail.errors import GuardrailError
from guardrail.gates.audits import audit, set_review
from guardrail.review import app
from guardrail.review.figures import gate_figures
from guardrail.review.timeline import Timeline
from guardrail.storage.log import timestamp
from guardrail.storage.scope import Scope
from guardrail.storage.traffic import Traffic

UNSURE = "ls 'unclosed"
PUSH = "git push origin v1.2.0"


def test_only_this_machines_browser_with_the_token_gets_in(desk, logged):
    page = desk()
    body = {"ids": page.decide(PUSH), "label": "read"}
    for query, headers in [
        ({}, {}),
        ({"token": "wröng"}, {}),
        ({"token": page.token}, {"Host": "example.com"}),
        ({"token": page.token}, {"Host": "127.0.0.1.example.com:8000"}),
        ({"token": page.token}, {"Origin": "http://127.0.0.1:9000"}),
        ({"token": page.token}, {"Origin": "null"}),
    ]:
        for path in ("/", "/queue", "/gates", "/rules", "/allow", "/training", "/training/progress"):
            assert page.client.get(path, params=query, headers=headers).status_code == 403
        assert page.client.post("/v1/guard/labels", params=query, headers=headers, json=body).status_code == 403
    assert "label" not in logged()[0]
    assert page.label(["x" * 200_000], "read").status_code == 413
    headers = page.get().headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self'; style-src 'self';")
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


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
    timeline = Timeline.of(traffic := Traffic(page.log, Scope()))
    [(risk, curves)] = gate_figures(page.log, page.guard, traffic, timeline)
    assert [(p.x, p.y, p.rows) for p in curves.local_share] == [(0, 0.25, 4), (0.5, 1, 1), (1, 1, 4)]
    assert [(p.x, p.y, p.rows) for p in curves.reliability] == [(0.65, 0, 1), (0.95, 1, 2)]
    assert [(p.x, p.y) for p in curves.coverage] == [(2 / 3, 0), (1, 1 / 3)]
    running = audit(page.log, page.guard.policy, "risk", page.guard.models.for_gate("risk").model.identity)
    assert (risk.standing.errors, risk.standing.trials) == (running.errors, len(running.trials))
    text = page.get("/gates").text
    assert "<b>6</b> decided locally" in text and "<b>3</b> needed a person" in text
    assert "1 of 1 risky calls allowed" in text and "Nothing is logged for route, result, done." in text


def test_the_page_says_when_labels_have_tightened_a_gate(desk):
    page = desk()
    ids = page.decide(*["cat README.md"] * 5)
    assert "breaks its bound" not in page.get("/gates").text
    page.label(ids, "secret")
    assert "breaks its bound of 2.0% (5 errors in 5)" in page.get("/gates").text
    with pytest.warns(RuntimeWarning, match="breaks its bound"):
        assert desk().guard.decide(bash("cat README.md")).action == "ask"


def test_the_command_names_what_keeps_it_from_starting():
    with pytest.raises(GuardrailError, match="no model folder"):
        review(model="missing", opens=False)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(GuardrailError, match="Cannot listen on"):
        review(port=taken.getsockname()[1], opens=False)


def test_the_command_serves_an_empty_log_with_the_model_it_is_given(monkeypatch, capsys):
    apps, given = [], []
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(serving, "run", lambda make_app, listener: apps.append(make_app()))
    monkeypatch.setattr(app, "Guard", lambda file, **rest: given.append(rest["model"]) or Guard(file, **rest))
    review(model="shipped", opens=False)
    printed, notice = capsys.readouterr()
    assert given == ["shipped"] and "Nothing has been logged" in notice
    client, token = TestClient(*apps, base_url="http://localhost"), re.search("token=(.*)", printed)[1]
    screens = [("/queue", "Nothing has been logged"), ("/gates", "Nothing is logged"), ("/rules", "No rule to propose")]
    for path, text in screens:
        assert text in client.get(path, params={"token": token}, headers={"Host": "[::1]:9000"}).text


def test_the_command_opens_a_browser_on_loopback_and_keeps_the_token_out_of_its_log(desk, monkeypatch):
    desk().decide(UNSURE)
    monkeypatch.setenv("BROWSER", f"{'cmd /c ' * IS_WINDOWS}echo opened %s")
    command = [sys.executable, "-m", "guardrail", "review"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            printed, _, opened = (server.stdout.readline() for _ in range(3))
            address = re.fullmatch(r"Review at (http://127\.0\.0\.1:\d+/\?token=[\w-]{43})\n", printed)[1]
            once = [httpx.get(opened.split()[1], trust_env=False, timeout=60, follow_redirects=True) for _ in range(2)]
            assert address[-43:] not in opened and (once[0].url, once[1].status_code) == (address, 403)
            assert "1 of 1 call met" in once[0].text
            server.terminate()
            assert (server.stdout.read(), server.wait(60)) == ("", 1 if IS_WINDOWS else 0)  # there, it is a kill
        finally:
            server.kill()
