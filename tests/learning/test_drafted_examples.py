"""`train --draft`, through the real OpenAI client, against a server on this machine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from labels import POLICY, tickets, written

from guardrail import Guard

NEW = "There is a wrong charge on my invoice"
DRAFT = ("train", "--gate", "queue", "--judge", "chat:openai:gpt-4.1", "--draft")


class Writer(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        answer = request["messages"][-1]["content"].split()[-1]
        message = {"role": "assistant", "content": json.dumps({"examples": self.server.examples(answer)})}
        body = json.dumps({"id": "1", "choices": [{"index": 0, "finish_reason": "stop", "message": message}]}).encode()
        self.send_response(self.server.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, project):
    (project / "guardrail.yaml").write_text(POLICY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Writer) as server:
        server.requests, server.status = [], 200
        server.examples = lambda answer: [row["state"] for row in tickets() if row["label"] == answer]
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("OPENAI_API_BASE", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def drafts(home):
    return [json.loads(line) for file in home.rglob("drafts/*") for line in file.read_text().splitlines() if line]


def test_drafts_teach_a_new_gate_but_set_no_threshold(run, server):
    [report] = json.loads(run(*DRAFT, 40, "--json").stdout)
    assert (report["saved"], report["held_out"]["rows"], report["labels_wanted"]) == (True, 0, 118)
    assert [request["messages"][-1]["content"].split()[1] for request in server.requests] == ["40"] * 3
    verdicts = [Guard().custom("queue", text) for text in (NEW, "It crashes on start", "Water the tulip")]
    assert [(v.answer, v.confident) for v in verdicts] == [("amber", False), ("teal", False), ("violet", False)]


def test_later_trainings_keep_the_drafts_and_calibrate_without_them(run, project):
    run(*DRAFT, 40)
    rows = written(project / "rows.jsonl", [{"gate": "queue", "state": NEW, "label": "amber"}])
    [report] = json.loads(run("train", rows, "--json").stdout)
    assert (report["saved"], report["held_out"]["rows"], report["held_out"]["local"]) == (True, 1, 0)
    assert Guard().custom("queue", "Water the tulip").answer == "violet"


def test_drafts_alone_do_not_replace_a_gate_that_decides(run, project):
    run("train", written(project / "rows.jsonl", tickets()))
    assert "give it those too" in run(*DRAFT, 40).stdout
    assert Guard().custom("queue", NEW).confident


def test_blank_repeated_ambiguous_and_surplus_examples_are_left_out(run, server, home):
    server.examples = lambda answer: [" ", f"one {answer}", f"one {answer}", "for all", f"two {answer}", "surplus"]
    for _ in range(2):
        run(*DRAFT, 3)
    assert [row["state"] for row in drafts(home) if row["label"] == "teal"] == ["one teal", "two teal"]


@pytest.mark.parametrize(("status", "cause"), [(200, "wrote no example of `amber`"), (401, "the judge failed")])
def test_a_judge_that_fails_changes_nothing(run, server, home, status, cause):
    server.status, server.examples = status, lambda _: []
    failed = run(*DRAFT, 5)
    assert (failed.returncode, cause in failed.stderr, (home / "models").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--draft", 5, "--gate", "queue"), "needs a chat model"),
        (("--draft", 5, "--gate", "queue", "--judge", "gpt-4.1"), "PROVIDER:MODEL"),
        (("--draft", 5, "--gate", "risk"), "own gates"),
        (("--draft", 5), "--gate"),
        (("--draft", 101), "100"),
    ],
)
def test_a_draft_that_cannot_be_made_says_why(run, server, options, cause):
    refused = run("train", *options)
    assert (refused.returncode, cause in refused.stderr, server.requests) == (2, True, [])
