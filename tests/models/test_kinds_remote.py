"""Models on a server, and the cascade. The real SDKs talk to a mock on the loopback interface."""

import json
import math
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from conftest import bash
from tiny_models import CHURN, TEAM, URGENCY, chances, gates, load, many, read

from guardrail import Guard
from guardrail.calls.effects import MEANINGS
from guardrail.errors import ModelError
from guardrail.models import kinds
from guardrail.models.kinds import resolve

HOSTED = ["jev", "openai"]
TOY = kinds.Kind(load=lambda source, redact: None)
UNSURE = "Get-ChildItem src"


class Mock(BaseHTTPRequestHandler):
    """Gives `server.favourite`, or else the last answer, the probability `server.lead`. `replies` go first."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append({**request, "key": self.headers["authorization"]})
        self.server.headers = str(self.headers)
        self.server.may_reply.wait(30)
        reply = {"/v1/systemone": self.jev, "/v1/decisions": self.openai}.get(self.path)
        status, body = self.server.replies.pop(0) if self.server.replies else (200, reply(request))
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def spread(self, answers):
        best, lead = self.server.favourite or answers[-1], self.server.lead
        return {answer: lead if answer == best else (1 - lead) / (len(answers) - 1) for answer in answers}

    def jev(self, request):
        [(name, question)] = request["questions"].items()
        answer = {"type": question["type"], "confidence": 1.0, "noul": self.server.lead, "choice": "?", "score": 0.0}
        if question["type"] == "score":
            answer["legend"] = dict(enumerate(question["criteria"]))
        if question["type"] != "noul":
            answer["probabilities"] = self.spread(list(answer.get("legend", question["criteria"])))
        return answered({name: answer})

    def openai(self, request):
        [question] = request["questions"]
        values = [choice["value"] for choice in question.get("choices", [])] or range(len(question.get("levels", "ab")))
        listed = [{"value": value, "probability": chance} for value, chance in self.spread(values).items()]
        answer = (
            {"probability": self.server.lead} if question["type"] == "predicate" else {"probabilities": listed[::-1]}
        )
        return answered([{"type": question["type"], "confidence": 1.0, **answer}])

    def log_message(self, *_):
        pass


def answered(answers):
    return {"model": "mock", "answers": answers, "usage": {"input_tokens": 12, "output_tokens": 0}}


def completion(tokens, **choice):
    top = [{"token": token, "logprob": math.log(chance)} for token, chance in tokens.items()]
    logprobs = {"content": [{**top[0], "top_logprobs": top}]} if top else None
    return 200, {"choices": [{"message": {"role": "assistant"}, "logprobs": logprobs, **choice}]}


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mock)
    server.requests, server.replies, server.favourite, server.lead = [], [], None, 0.8
    server.handle_error = lambda *_: None  # a client past its deadline has hung up
    server.may_reply = threading.Event()
    server.may_reply.set()
    url = f"http://127.0.0.1:{server.server_port}"
    server.name = lambda kind, options="": f"{kind}:mock?url={url}{'' if kind == 'jev' else '/v1'}&{options}"
    for provider, path in (("TYPESAFE", ""), ("OPENAI", "/v1")):  # so that no default can lead elsewhere
        monkeypatch.setenv(f"{provider}_BASE_URL", url + path)
        monkeypatch.setenv(f"{provider}_API_KEY", "the-usual-key")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.may_reply.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("kind", HOSTED)
def test_probabilities_are_recovered_and_confidence_is_ignored(server, kind):
    model = load(server.name(kind))
    for question, expected in [(TEAM, [0.1, 0.1, 0.8]), (URGENCY, [0.1, 0.1, 0.8]), (CHURN, [0.2, 0.8])]:
        assert chances(model, "refund", question) == pytest.approx(expected)
    assert "cancel" in str(server.requests[-1]["questions"])
    server.lead = 1.0
    assert chances(model, "refund") == pytest.approx([0, 0, 1], abs=1e-5)
    assert (chances(model, "refund", many(1)), len(server.requests)) == ([1], 4)


@pytest.mark.parametrize(("kind", "default"), [("jev", "jev-latest"), ("openai", "gpt-6-luna")])
def test_the_key_goes_to_another_url_only_when_named(server, kind, default, monkeypatch):
    monkeypatch.setenv("MINE", "my-key")
    for name in (f"{kind}:", server.name(kind), server.name(kind, "key_env=MINE")):
        read(name, "refund")
    assert [request["key"][7:] for request in server.requests] == ["the-usual-key", "no-key-given", "my-key"]
    assert server.requests[0]["model"] == default
    with pytest.raises(ModelError, match="variable NOT_SET"):
        load(server.name(kind, "key_env=NOT_SET"))


@pytest.mark.parametrize("kind", [*HOSTED, "readout"])
def test_secrets_are_removed_before_anything_is_sent(server, kind, policy):
    server.replies += [completion({"billing": 0.9})] * 2 * (kind == "readout")
    guard = Guard(policy(gates(0.5, log={"redact": {"fields": ["iban"]}})), model=server.name(kind))
    assert guard.custom("team", {"iban": "DE02-1203", "note": "refund, password=hunter22 \ud800"}).confident
    guard.ask("export TOKEN=hunter22", {"q": {**TEAM, "criteria": {"secret": "reads keys", "b": "token=hunter22"}}})
    sent = json.dumps(server.requests)
    assert [word in sent for word in ("hunter22", "DE02", "refund,", "reads keys")] == [False, False, True, True]


@pytest.mark.parametrize("kind", HOSTED)
def test_refusals_and_limits_are_never_sound(server, kind):
    model, refusal = load(server.name(kind)), {"type": "refusal"}
    too_long = {"detail": {"error_type": "max_tokens_exceeded"}}, {"error": {"code": "context_length_exceeded"}}
    server.replies += [(200, answered({"question": refusal} if kind == "jev" else [refusal]))]
    server.replies += [(400, too_long[HOSTED.index(kind)])]
    assert read(model, "refund").doubt == "the model declined to answer"
    assert not read(model, "refund").whole
    assert not read(model, "x" * 10**6).whole
    assert len(server.requests) == 2
    assert "no room for 256 answers" in read(model, "refund", many(256, "{}")).doubt


@pytest.mark.parametrize("kind", HOSTED)
def test_faults_are_retried_or_named_without_the_key(server, kind):
    model = load(f"{kind}:")
    server.replies += [(429, {}), (500, {})]
    assert read(model, "refund").is_sound
    server.replies += [(401, {"error": {"message": "the-usual-key is wrong"}})]
    with pytest.raises(ModelError, match=r"AuthenticationError.*\[redacted\] is wrong"):
        read(model, "refund")
    server.favourite = "sales"
    with pytest.raises(ModelError, match="does not hold probabilities"):
        read(model, "refund")


@pytest.mark.parametrize("kind", [*HOSTED, "readout"])
def test_a_silent_server_meets_a_deadline_and_the_call_is_not_allowed(server, kind):
    server.may_reply.clear()
    server.replies += [(400, {})] * 3
    verdict = Guard(model=server.name(kind, "timeout=0.05")).decide(bash("pytest -q"))
    assert (verdict.action, verdict.decided_by) == ("ask", "fallback")
    assert "did not answer within 0.05 s" in verdict.reason


def test_what_cannot_be_asked_is_named(server, monkeypatch):
    with pytest.raises(ModelError, match="at most 10 answers"):
        read(server.name("jev"), "refund", {**URGENCY, "criteria": list("abcdefghijk")})
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ModelError, match=r'pip install "guardrail-gate\[hosted\]"'):
        load(server.name("readout"))


def test_a_served_readout_sums_spellings_and_reports_the_rest(server):
    model = load(server.name("readout"))
    server.replies += [
        completion({"Billing": 0.4, " billing": 0.2, "Tech": 0.1, "A": 0.1, "The": 0.1}),
        completion({"I": 0.8, "Yes": 0.1}),
        completion({" B": 0.7, "A": 0.2, "a": 0.1}),
        completion({}, finish_reason="content_filter"),
        completion({}),
    ]
    assert np.exp(read(model, "refund").scores[0]) == pytest.approx([0.6, 0.1, 0], abs=1e-5)
    assert read(model, "refund", CHURN).doubt.startswith("only 10% ")
    assert np.exp(read(model, "refund", many(2)).scores[0]) == pytest.approx([0.2, 0.7])
    assert "B. card_1" in server.requests[-1]["messages"][0]["content"]
    assert read(model, "refund").doubt == "the model declined to answer"
    with pytest.raises(ModelError, match="no log-probabilities"):
        read(model, "refund")


@pytest.mark.parametrize(("kind", "labelled_by"), [("jev", "jev"), ("openai", "judge")])
@pytest.mark.parametrize("in_policy", [True, False])
def test_the_cascade_runs_from_the_small_model_to_a_larger_one_to_a_person(
    server, kind, labelled_by, in_policy, policy, logged
):
    name, asked = server.name(kind), []
    file = policy(json.dumps({"judge": {"threshold": 0.7, "model": name if in_policy else None}}))
    guard = Guard(file, judge=None if in_policy else name, approver=lambda request: asked.append(request) or True)
    assert (guard.decide(bash("pytest -q")).decided_by, server.requests) == ("model", [])

    server.favourite = "read"
    judged = guard.decide(bash(UNSURE))
    assert (judged.decided_by, judged.action, asked) == ("judge", "allow", [])
    assert [(row["label"], row["labelled_by"]) for row in logged() if "label" in row] == [("read", labelled_by)]
    assert MEANINGS["secret"] in json.dumps(server.requests, ensure_ascii=False)

    server.lead = 0.6
    assert guard.decide(bash(UNSURE)).decided_by == "person"
    server.lead, server.replies = 0.99, [(400, {})]
    assert guard.decide(bash(UNSURE)).decided_by == "person"
    assert len(asked) == 2


def test_what_the_log_withholds_is_not_sent_to_a_gates_model(server, policy):
    remote = {"model": server.name("jev")}
    guard = Guard(policy(json.dumps({"result": remote, "gates": {"team": {**remote, "question": TEAM}}})))
    verdicts = [
        guard.result("bash", {"command": "cat ~/.aws/credentials"}, "plain words", conversation="c"),
        guard.custom("team", "plain words", conversation="c"),
    ]
    assert (["may hold credentials" in verdict.reason for verdict in verdicts], server.requests) == ([True] * 2, [])


@pytest.mark.parametrize("name", ["readout:qwen?url=http://127.0.0.1:8000/v1", "jev:qwen", "openai:qwen"])
def test_a_servers_model_is_not_taken_for_a_folder_of_that_name(project, name):
    (project / "qwen").mkdir()
    assert resolve(name, project) == name


def test_another_server_gets_nothing_of_the_users_openai_account(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: private\nAuthorization: Bearer private")
    read(load(f"openai:?url=http://127.0.0.1:{server.server_port}/v1"), "Hello", TEAM)
    assert (len(server.requests), "private" in server.headers) == (1, False)


def test_a_kind_is_remote_unless_it_says_otherwise(monkeypatch):
    monkeypatch.setitem(kinds._KINDS, "toy", f"{__name__}:TOY")
    names = ["toy:x", "jev:", "readout:m?url=http://localhost", "readout:m", "laya:m", "folder"]
    assert list(map(kinds.is_remote, names)) == [True] * 3 + [False] * 3
