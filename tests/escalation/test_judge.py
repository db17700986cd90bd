"""The judge, through the real OpenAI and Anthropic clients, against a server on this machine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from systems import IS_WINE

from guardrail.errors import GuardrailError
from guardrail.escalation.judge import JudgeError, ModelJudge, as_judge
from guardrail.questions import Question

pytestmark = [
    pytest.mark.filterwarnings("error:.*structured output"),
    pytest.mark.skipif(IS_WINE, reason="Wine 8 lacks a socket option that Anthropic's client sets"),
]

QUESTION = Question(type="choice", criteria={"read": "only looks", "destroy": "loses data"})
ANSWER = {"answer": "read"}
WEATHER = {"name": "weather", "description": "The weather.", "parameters": {"type": "object", "properties": {}}}
MCP = [{"type": "url", "url": "https://tools.example.com", "name": "shop"}]


class Provider(BaseHTTPRequestHandler):
    """Like a real model, it chats unless the request forces a tool or a schema."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == "hang":
            self.rfile.read(1)  # until the client hangs up
            return
        reply = getattr(self, "to_" + self.path.partition("?")[0].rpartition("/")[2])(request)
        body = json.dumps({"id": "1", "model": request["model"], **reply}).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def to_messages(self, request):
        block = {"type": "text", "text": json.dumps(ANSWER) if "format" in request.get("output_config", {}) else "Hm."}
        if request.get("tool_choice", {}).get("type") == "tool":
            block = {"type": "tool_use", "id": "1", "name": "Answer", "input": ANSWER}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return {"type": "message", "role": "assistant", "content": [block], "stop_reason": "end_turn", "usage": usage}

    def to_completions(self, request):
        text = json.dumps(ANSWER) if request["response_format"]["json_schema"]["strict"] else "Hm."
        return {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}]}

    def to_responses(self, request):
        text = json.dumps(ANSWER) if request["text"]["format"]["strict"] else "Hm."
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "status": "completed",
            "output": [{"type": "message", "id": "1", "role": "assistant", "content": content}],
        }

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.requests, server.statuses = [], []
        for provider in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{provider}_API_KEY", "test")
            monkeypatch.setenv(f"{provider}_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("OPENAI_API_BASE", "ANTHROPIC_API_URL"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def openai(**settings):
    return ChatOpenAI(model="gpt-4.1", **settings)


def claude(model="claude-sonnet-5-5", **settings):
    return ChatAnthropic(model=model, **settings)


def ask(given, timeout=60):
    return as_judge(given, load=None, threshold=0.9).ask(QUESTION, {"step": {"tool": "ls"}}, timeout)


JUDGES = {
    "OpenAI": openai,
    "OpenAI's Responses API": lambda: openai(use_responses_api=True),
    "a recent Claude": claude,
    "a recent Claude without a profile": lambda: claude("claude-opus-5-5-20261201"),
    "an old Claude": lambda: claude("claude-3-5-haiku-latest"),
    "thinking": lambda: claude("claude-haiku-4-5-20251001", thinking={"type": "enabled", "budget_tokens": 1024}),
    "with_retry": lambda: claude().with_retry(),
    "with_config": lambda: openai().with_config(tags=["agent"]),
    "with_fallbacks": lambda: openai().with_fallbacks([claude()]),
    "a provider's name": lambda: "anthropic:claude-sonnet-5-5",
    "an OpenAI chat model's name": lambda: "chat:openai:gpt-4.1",
}


@pytest.mark.parametrize("kind", JUDGES)
def test_the_provider_is_made_to_give_one_of_the_answers(server, kind):
    assert ask(JUDGES[kind]()) == "read"
    [request] = server.requests
    assert '"enum": ["read", "destroy"]' in json.dumps(request)


def test_an_old_claude_gets_a_forced_tool_since_it_has_no_structured_output(server):
    ask(claude("claude-3-5-haiku-latest"))
    assert "output_config" not in server.requests[0]


def test_the_agents_tools_and_callbacks_stay_behind_and_its_other_settings_go_along(server):
    class Listener(BaseCallbackHandler):
        heard = False

        def on_chat_model_start(self, *_, **__):
            self.heard = True

    listener = Listener()
    models = [
        claude(mcp_servers=MCP, callbacks=[listener], inference_geo="us"),
        openai(model_kwargs={"parallel_tool_calls": False}, callbacks=[listener], store=False),
        openai().bind_tools([WEATHER], parallel_tool_calls=False).bind(store=False).with_retry(),
    ]
    assert [ask(model) for model in models] == ["read"] * 3
    assert not any({"mcp_servers", "parallel_tool_calls", "tools"} & set(request) for request in server.requests)
    assert [request.get("inference_geo", request.get("store")) for request in server.requests] == ["us", False, False]
    assert (listener.heard, models[0].mcp_servers, models[1].callbacks) == (False, MCP, [listener])


@pytest.mark.parametrize(
    "kind", ["OpenAI", "OpenAI's Responses API", "a recent Claude", "with_retry", "with_fallbacks"]
)
def test_nothing_is_sent_or_left_running_after_the_deadline(server, kind):
    model = JUDGES[kind]()
    ask(model)  # the first call imports much
    before, server.statuses = set(threading.enumerate()), ["hang"] * 20
    with pytest.raises(JudgeError):
        ask(model, timeout=0.5)
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()
    assert len(server.requests) <= 2


@pytest.mark.parametrize("model", [openai, claude])
def test_a_passing_fault_is_retried_and_a_refusal_is_not(server, model):
    server.statuses = [429, 200, 401]
    assert ask(model()) == "read"
    with pytest.raises(JudgeError, match="401"):
        ask(model())
    assert len(server.requests) == 3


def test_a_wrappers_retries_and_fallbacks_hold(server):
    server.statuses = [500, 200, 401]
    assert ask(openai(max_retries=0).with_retry()) == ask(openai().with_fallbacks([claude()])) == "read"
    assert [request["model"] for request in server.requests] == ["gpt-4.1"] * 3 + ["claude-sonnet-5-5"]


class Own:
    name = "mine"

    def __init__(self, reply):
        self.reply = reply

    def ask(self, question, evidence, timeout):
        return self.reply()


def test_any_judge_or_runnable_serves():
    replies = [ANSWER, "read", AIMessage("read\n")]
    judges = [Own(lambda: "read"), *(RunnableLambda(lambda _, reply=reply: reply) for reply in replies)]
    assert [ask(judge) for judge in judges] == ["read"] * 4


@pytest.mark.parametrize(
    ("reply", "message"),
    [(lambda: "fine", "not on the list"), (lambda: 1 / 0, "ZeroDivisionError"), (threading.Event().wait, "within")],
)
def test_an_own_judge_is_held_to_the_answers_and_the_deadline(reply, message):
    with pytest.raises(JudgeError, match=message):
        ask(Own(reply), timeout=0.05 if message == "within" else 60)


def test_openai_still_names_the_decisions_api_and_nonsense_is_refused():
    assert isinstance(as_judge("openai:decider", None, 0.9), ModelJudge)
    with pytest.raises(GuardrailError, match="Cannot set up the judge nobody:model"):
        as_judge("nobody:model", None, 0.9)
    for given in ("judge", 3, print):
        with pytest.raises(TypeError, match="`judge` must be"):
            as_judge(given, None, 0.9)
