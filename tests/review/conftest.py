"""The review page, through HTTP (`desk`) and in Chromium (`visit`)."""

import html
import json
import re
import shutil
import socket
import threading

import pytest
import uvicorn
from conftest import bash
from fastapi.testclient import TestClient

from guardrail import Guard
from guardrail.review import app


@pytest.fixture(scope="module")
def models():
    return Guard("default", model="shipped", log=False).models


class Desk:
    """A guard that logs, and the page on its log."""

    token = "s3cret"

    def __init__(self, file, models, **options):
        self.guard = Guard(file, model=models, **options)
        self.log = self.guard.log
        self.client = TestClient(app.create_app(self.log, file, self.token), base_url="http://127.0.0.1:8000")

    def decide(self, *steps, **columns):
        ids = [self.guard.decide(bash(step) if isinstance(step, str) else step).id for step in steps]
        for row_id in ids if columns else ():
            self.log.update(row_id, **columns)
        return ids

    def get(self, path="/queue", **query):
        return self.client.get(path, params={"token": self.token, **query})

    def post(self, path, **body):
        return self.client.post(path, params={"token": self.token}, json=body)

    def label(self, ids, label, replaces=None):
        return self.post("/v1/guard/labels", ids=ids, label=label, replaces=replaces)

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


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    driver = pytest.importorskip("playwright.sync_api")
    driver.expect.set_options(timeout=30_000)
    with driver.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, guard, tmp_path):
    """Opens a screen on the log of the test's `guard`. The page must raise no error and tell nobody its address."""
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(
        uvicorn.Config(app.create_app(guard.log, guard.policy_file, "t"), log_config=None, ws="none")
    )
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    page, errors, requests = browser.new_page(permissions=["clipboard-read", "clipboard-write"]), [], []
    expected = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))  # as are breaches of the content policy
    page.on("request", lambda request: requests.append((request.url, request.headers.get("referer"))))

    def open_screen(path="/queue", refusals=False):
        """With `refusals`, the test expects the server to refuse a request."""
        expected.extend(["status of 400"] * refusals)
        page.goto(f"{origin}{path}?token=t")
        return page

    def at_every_width(name):
        """The screen must not scroll sideways. Its pictures are left in the test's folder."""
        for width in (360, 900, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            page.screenshot(path=tmp_path / f"{name}-{width}.png")

    open_screen.errors, open_screen.at_every_width = errors, at_every_width
    yield open_screen
    page.close()
    server.should_exit = True
    thread.join()
    assert [error for error in errors if not any(text in str(error) for text in expected)] == []
    assert all(url.startswith(f"{origin}/") and not referer for url, referer in requests)
