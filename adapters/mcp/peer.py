"""One end of the proxy, as JSON-RPC messages in their wire form."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anyio
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import CONNECTION_CLOSED, jsonrpc_message_adapter

Json = dict[str, Any]

_OWN = "guardrail-"  # begins the id of each request that the proxy makes itself


def failure(code: int, message: str) -> Json:
    return {"error": {"code": code, "message": message}}


STOPPED = failure(CONNECTION_CLOSED, "The MCP server stopped before it answered.")


def inside(value: Any, *path: str) -> Json:
    """The object at that path. Either end may send any shape, and what is no object counts as an empty one."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


class Peer:
    def __init__(self, incoming: Any, outgoing: Any) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._replies: dict[Any, asyncio.Future[Json]] = {}
        self._has_gone = False

    async def messages(self) -> AsyncIterator[Json]:
        """Yields each incoming message, except the replies that `exchange` is waiting for."""
        with suppress(anyio.ClosedResourceError):
            async for received in self._incoming:
                if isinstance(received, SessionMessage):
                    message = received.message.model_dump(by_alias=True, exclude_unset=True)
                    if "method" in message:
                        yield message
                    elif (reply := self._replies.get(message.get("id"))) and not reply.done():
                        reply.set_result(message)
                    elif not str(message.get("id")).startswith(_OWN):
                        yield message
        self._has_gone = True
        for waiting in self._replies.values():
            if not waiting.done():
                waiting.set_result(STOPPED)

    async def send(self, message: Json, headers: dict[str, str] | None = None) -> None:
        parsed = jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message}, by_name=False)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # `messages` ends too
            await self._outgoing.send(SessionMessage(parsed, ClientMessageMetadata(headers=headers)))

    async def exchange(self, request: Json, headers: dict[str, str] | None = None) -> Json:
        """Sends a request and returns the reply. One without an id is the proxy's own. Cancelling is passed on."""
        if self._has_gone:
            return STOPPED
        request = {"id": _OWN + uuid.uuid4().hex, **request}
        reply = self._replies[request["id"]] = asyncio.Future[Json]()
        try:
            await self.send(request, headers)
            return await reply
        except asyncio.CancelledError:
            with anyio.move_on_after(1):
                await self.send({"method": "notifications/cancelled", "params": {"requestId": request["id"]}})
            raise
        finally:
            self._replies.pop(request["id"], None)
