"""Starts a new HTTP session when the server has forgotten the old one. A client on standard input cannot."""

import asyncio
import json
from collections.abc import AsyncGenerator

import httpx2

_SESSION = "mcp-session-id"


class SessionRenewal(httpx2.Auth):
    """Repeats the handshake, and then the request that got a 404, which the server has not run."""

    def __init__(self) -> None:
        self._handshake: httpx2.Request | None = None
        self._renewed: str | None = None  # the SDK goes on sending the first session's id
        self._lock = asyncio.Lock()

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if _SESSION not in request.headers:
            if (
                _SESSION in (yield request).headers
                and json.loads(request.content or "{}").get("method") == "initialize"
            ):
                self._handshake = request
            return
        used = request.headers[_SESSION] = self._renewed or request.headers[_SESSION]
        if (yield request).status_code != 404 or request.method != "POST" or not self._handshake:
            return
        async with self._lock:
            is_first = self._renewed in (None, used)  # of the parallel requests that found the session gone
            if is_first and (session := (yield self._handshake).headers.get(_SESSION)):
                headers = {**request.headers, _SESSION: session}
                del headers["content-length"]
                ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
                yield httpx2.Request("POST", request.url, headers=headers, json=ready, extensions=request.extensions)
                self._renewed = session
        request.headers[_SESSION] = self._renewed or used
        yield request
