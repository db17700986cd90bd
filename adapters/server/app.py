"""The ASGI application. A decision takes about a millisecond, so no framework stands between it and the socket."""

import json
import logging
import time
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from guardrail._util import tracing
from guardrail.adapters.server import counts
from guardrail.adapters.server.access import Access
from guardrail.adapters.server.bodies import parse_body, receive_body
from guardrail.adapters.server.endpoints import ENDPOINTS, Endpoint
from guardrail.adapters.server.problems import Problem
from guardrail.adapters.server.work_queue import WorkQueue
from guardrail.guard import Guard

MAX_WAITING = 512

_logger = logging.getLogger("uvicorn.error")


class Api:
    def __init__(self, guard: Guard, key: str | None, rate_limit: int, approver_key: str | None = None) -> None:
        self._guard, self._access = guard, Access(key, rate_limit, approver_key)
        self._work, self._waiting = WorkQueue(), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        started, endpoint = time.perf_counter(), ENDPOINTS.get(scope["path"])
        self._waiting += 1
        try:
            response = await self._respond(Request(scope, receive), endpoint)
        except ClientDisconnect:
            return None
        except Exception as error:
            response = self._explain(error, endpoint)
        finally:
            self._waiting -= 1
        path = scope["path"] if endpoint else "other"
        counts.requests.labels(path, response.status_code).inc()
        counts.seconds.labels(path).observe(time.perf_counter() - started)
        return await response(scope, receive, send)

    async def _respond(self, request: Request, endpoint: Endpoint | None) -> Response:
        headers, client = dict(request.headers.items()), request.client
        self._access.check(headers, client.host if client else "", needs=endpoint.needs if endpoint else "key")
        if not endpoint:
            raise Problem(404, "not_found", f"There is no such endpoint. These exist: {', '.join(ENDPOINTS)}.")
        if request.method.replace("HEAD", "GET") != endpoint.method:
            raise Problem(405, "method_not_allowed", f"This endpoint takes {endpoint.method}.")
        if self._waiting > MAX_WAITING:
            raise Problem(429, "overloaded", f"More than {MAX_WAITING} requests are waiting.")
        body = await receive_body(request) if endpoint.takes else b""

        def work() -> Any:
            given = parse_body(body, headers.get("content-encoding")) if endpoint.takes else None
            answer = endpoint.answer(self._guard, given)
            if request.scope["path"] == "/v1/decide":
                counts.count_decision(given, answer, self._guard.redact)
            return answer

        answer = await self._work.run(tracing.continuing(work, headers))
        if isinstance(answer, bytes):
            return Response(answer, media_type="text/plain; version=0.0.4")
        return _json(200, answer)

    def _explain(self, error: Exception, endpoint: Endpoint | None) -> Response:
        problem = Problem.of(error)
        if problem.status >= 500:
            _logger.error(self._guard.redact(f"{error.__context__ or error!r:.500}"))
        return _json(*(endpoint.error_form if endpoint else Problem.for_jev)(problem), problem.headers)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._work.run(self._guard.recorder.flush)  # a worker ends by a signal, without running exit handlers
        await send({"type": "lifespan.shutdown.complete"})


def _json(status: int, body: dict[str, Any], headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")
