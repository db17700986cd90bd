"""The proxy. It relays every message unchanged, except tool calls, their tasks and a routed list of tools."""

import asyncio
from contextlib import suppress
from typing import Any

from mcp.types import INTERNAL_ERROR, INVALID_REQUEST

from guardrail.adapters.mcp import tasks
from guardrail.adapters.mcp.calls import GuardedCalls
from guardrail.adapters.mcp.connection import TOOLS_CHANGED, Connection
from guardrail.adapters.mcp.peer import STOPPED, Json, Peer, failure, inside
from guardrail.adapters.mcp.routing import Routing
from guardrail.guard import Guard
from guardrail.session import Session

_FAREWELL_SECONDS = 5  # for the replies that are under way when one end has gone


class Proxy:
    """Serves one conversation. `shared` holds the fields that all its steps have."""

    def __init__(self, client: Peer, server: Peer, guard: Guard, *, route: bool = False, **shared: str) -> None:
        self._client, self._server = client, server
        self._connection = Connection(client, server)
        self._calls = GuardedCalls(self._connection, guard, **shared)
        self._unanswered: dict[Any, Json] = {}  # the client's requests, by id
        self._running: dict[Any, asyncio.Task[None]] = {}  # the tool calls and task requests among them
        self._routing = Routing(self._connection, Session(guard), self._unanswered) if route else None

    async def run(self) -> bool:
        """Relays messages until either end goes away, and returns whether that was the client."""
        ends = [asyncio.create_task(self._from_client()), asyncio.create_task(self._from_server())]
        try:
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if ends[0] not in done and self._running:  # a result may still be in the gates
                await asyncio.wait(self._running.values(), timeout=_FAREWELL_SECONDS)
        finally:
            for task in [*ends, *self._running.values()]:
                task.cancel()
        for request_id in list(self._unanswered):
            await self._client.send({**STOPPED, "id": request_id})
        for task in done:
            task.result()
        return ends[0] in done

    async def _from_client(self) -> None:
        async for message in self._client.messages():
            method, request_id = message.get("method"), message.get("id")
            if method and request_id is not None:
                if request_id in self._unanswered:  # its reply could be taken for the other's
                    problem = failure(INVALID_REQUEST, "Another request with this id is still open.")
                    await self._client.send({**problem, "id": request_id})
                    continue
                self._unanswered[request_id] = message
            if method == "tools/call" or method in tasks.REQUESTS or (method == "tools/list" and self._routing):
                if request_id is not None:  # as a notification, it could not be refused
                    self._running[request_id] = asyncio.create_task(self._answer_call(message))
            elif not (method == "notifications/cancelled" and self._cancel(inside(message, "params").get("requestId"))):
                await self._server.send(message, self._connection.headers_for(message))
        with suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                while any(request["method"] != "subscriptions/listen" for request in self._unanswered.values()):
                    await asyncio.sleep(0.02)

    async def _from_server(self) -> None:
        async for message in self._server.messages():
            request = None
            if message.get("method") == TOOLS_CHANGED:
                self._connection.forget_tools()
            elif "method" not in message and message.get("id") is not None:
                if message["id"] in self._running or not (request := self._unanswered.pop(message["id"], None)):
                    continue  # the late result of a cancelled call has not been through the gates
                self._connection.note_reply(request, message)
            if self._routing:
                self._routing.promise_changes(message, request)
            await self._client.send(message)

    async def _answer_call(self, call: Json) -> None:
        try:
            if call["method"] in tasks.REQUESTS:
                reply = await self._calls.follow_task(call)
            else:
                reply = (await self._routing.answer(call) if self._routing else None) or await self._calls.answer(call)
        except Exception as error:  # or the client would wait for ever
            reply = failure(INTERNAL_ERROR, f"{self._calls.report(error)} The call may have run.")
        del self._running[call["id"]], self._unanswered[call["id"]]
        await self._client.send({**reply, "id": call["id"]})

    def _cancel(self, request_id: Any) -> bool:
        """Cancels a request. It returns True for a tool call, which then passes the cancellation on itself."""
        if not isinstance(request_id, str | int):
            return False
        self._unanswered.pop(request_id, None)
        return bool((call := self._running.pop(request_id, None)) and call.cancel())
