"""Decisions as OpenTelemetry spans, with the real SDK."""

import asyncio
import subprocess
import sys

import httpx2
import pytest
from conftest import bash, call
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from guardrail import Guard
from guardrail.adapters.server import counts
from guardrail.adapters.server.app import Api

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
DOUBTFUL = "risk: {threshold: 1}"


@pytest.fixture
def spans(monkeypatch):
    """The global provider can be set only once in a process, so its getter is replaced."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


class Judge:
    name = "own"

    def __init__(self, fails=False):
        self.fails = fails

    def ask(self, question, evidence, timeout):
        with trace.get_tracer("host").start_as_current_span("chat"):
            pass
        if self.fails:
            raise ValueError(f"The key {SECRET} is wrong.")
        return "work"


def test_a_decision_is_a_span_under_the_hosts_with_the_judges_call_inside(spans, policy):
    guard, step = (
        Guard(policy(DOUBTFUL), judge=Judge()),
        bash("pytest -q", agent="coder", conversation="c", call_id="1"),
    )
    with trace.get_tracer("host").start_as_current_span("invoke_agent"):
        verdict = asyncio.run(guard.adecide(step))
    chat, judge, decision, agent = spans()
    assert [span.name for span in spans()] == ["chat", "guardrail judge", "guardrail risk", "invoke_agent"]
    assert [span.parent for span in (chat, judge, decision)] == [span.context for span in (judge, decision, agent)]
    assert judge.attributes["gen_ai.evaluation.score.label"] == "work"
    assert (
        dict(decision.attributes).items()
        >= {
            "gen_ai.agent.name": "coder",
            "gen_ai.conversation.id": "c",
            "gen_ai.tool.name": "bash",
            "gen_ai.tool.call.id": "1",
            "gen_ai.evaluation.name": "risk",
            "guardrail.id": verdict.id,
            "guardrail.action": "allow",
            "guardrail.decided_by": "judge",
        }.items()
    )


def test_no_span_holds_a_secret_an_argument_or_an_errors_text(spans, policy):
    guard = Guard(policy(DOUBTFUL), judge=Judge(fails=True))
    names = dict.fromkeys(("agent", "conversation", "call_id", "task"), SECRET)
    guard.decide(bash("pytest -q -k private_words", **names))
    guard.decide(call(SECRET, {"token": SECRET}))
    guard.result("bash", {"command": "env"}, f"private_words {SECRET}")
    judge = next(span for span in spans() if span.name == "guardrail judge")
    assert (judge.status.is_ok, judge.attributes["error.type"]) == (False, "JudgeError")
    assert len([span for span in spans() if "guardrail.id" in span.attributes]) == 3
    assert not any(text in span.to_json() for span in spans() for text in (SECRET, "private_words"))


def test_an_ask_and_its_resume_share_an_id(spans):
    guard, step = Guard(approver="interrupt"), bash("git push --force")
    guard.settle(step, verdict := guard.decide(step), approved=True)
    outcomes = [(span.attributes["guardrail.id"], span.attributes["guardrail.action"]) for span in spans()]
    assert outcomes == [(verdict.id, "ask"), (verdict.id, "allow")]


def test_a_host_without_opentelemetry_does_not_import_it():
    program = "import sys, guardrail; guardrail.Guard().risk('bash', {'command': 'ls'}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "guardrail.decider" in modules and "opentelemetry" not in modules


def post_all(steps, **headers):
    async def post():
        transport = httpx2.ASGITransport(Api(Guard(), None, 2000))
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as http:
            for step in steps:
                (await http.post("/v1/decide", json=step)).raise_for_status()

    asyncio.run(post())


def test_the_server_continues_its_clients_trace(spans):
    post_all([bash("ls")], traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01")
    assert [(span.context.trace_id, span.parent.span_id) for span in spans()] == [
        (int("ab" * 16, 16), int("cd" * 8, 16))
    ]


def test_metrics_name_a_bounded_number_of_agents_and_tools(monkeypatch):
    monkeypatch.setattr(counts, "MOST_PAIRS", 4)
    monkeypatch.setattr(counts, "_pairs", set())
    counts.decisions.clear()
    agents = [SECRET, 'a"\n' * 50, *(f"agent-{n}" for n in range(10)), "agent-0"]
    post_all(bash("ls", agent=agent) for agent in agents)
    samples = [sample for sample in counts.decisions.collect()[0].samples if sample.name.endswith("_total")]
    assert {(sample.labels["agent"], sample.labels["tool"]): sample.value for sample in samples} == {
        ("other", "bash"): 2,
        ("agent-0", "bash"): 2,
        ("agent-1", "bash"): 1,
        ("agent-2", "bash"): 1,
        ("other", "other"): 7,
    }
