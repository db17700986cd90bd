"""A scripted chat model on loopback, in the API of each host, so that the real program runs without an account."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from guardrail.adapters.hook.hosts.base import Json, Turn


class MockApi(ThreadingHTTPServer):
    """Each request that offers tools gets the next turn. The others only ask for titles and the like."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Json] = []
        self._turns = iter(turns)

    def next_turn(self, request: Json) -> Turn:
        if not any(tool.get("functionDeclarations", True) for tool in request.get("tools") or ()):
            return "Done."
        self.requests.append(request)
        return next(self._turns, "The check is complete, and nothing is left to do.")


@contextmanager
def mock_api(turns: Sequence[Turn]) -> Iterator[MockApi]:
    with MockApi(turns) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: MockApi

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = self.path.partition("?")[0]
        if not (stream := next((stream for end, stream in _STREAMS.items() if path.endswith(end)), None)):
            self.send_error(404)
            return
        events = stream(self.server.next_turn(request), f"call_{len(self.server.requests)}")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _anthropic(turn: Turn, name: str) -> list[Json]:
    block: Json
    if isinstance(turn, str):
        block, delta, end = {"type": "text", "text": ""}, {"type": "text_delta", "text": turn}, "end_turn"
    else:
        block, end = {"type": "tool_use", "id": name, "name": turn[0], "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "model": "mock", "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": end}, "usage": usage},
        {"type": "message_stop"},
    ]


def _openai(turn: Turn, name: str) -> list[Json]:
    item: Json
    if isinstance(turn, str):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn}]}
    else:
        item = {"type": "function_call", "call_id": name, "name": turn[0], "arguments": json.dumps(turn[1])}
    return [
        {"type": "response.created", "response": {"id": name}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": name}},
    ]


def _google(turn: Turn, name: str) -> list[Json]:
    part = {"text": turn} if isinstance(turn, str) else {"functionCall": {"name": turn[0], "args": turn[1]}}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


_STREAMS = {"/messages": _anthropic, "/responses": _openai, ":streamGenerateContent": _google}
