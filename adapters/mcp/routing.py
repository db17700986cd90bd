"""Hiding a large server's tools until the agent fetches them. The client is then told that the list has changed."""

from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp.types import INTERNAL_ERROR

from guardrail._util.threads import off_loop
from guardrail.adapters.mcp.connection import TOOLS_CHANGED, Connection, complete, envelope
from guardrail.adapters.mcp.peer import Json, failure, inside
from guardrail.session import Offer, Session
from guardrail.session.offer import FETCH_TOOLS, WAYS_OUT, show_all_tools

_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


class Routing:
    """Lists only the tools that have been fetched. They stay for as long as the proxy runs."""

    def __init__(self, connection: Connection, session: Session, open_requests: dict[str | int, Json]) -> None:
        self._connection, self._session, self._open_requests = connection, session, open_requests

    async def answer(self, request: Json) -> Json | None:
        """Answers `tools/list` and the two tools that fetch. It returns None for a call that the server must answer."""
        name, is_listing = inside(request, "params").get("name"), request["method"] == "tools/list"
        if not (is_listing or isinstance(name, str)):
            return None
        try:
            tools = await self._connection.tools(request, afresh=is_listing)
        except (ConnectionError, TimeoutError) as error:
            return failure(INTERNAL_ERROR, str(error) or "The server did not list its tools.") if is_listing else None
        offer = None if any(own in tools for own in WAYS_OUT) else self._session.before_request(list(tools.values()))
        if is_listing:
            return complete(request, {"tools": _listing(tools, offer)}, ttlMs=0, cacheScope="private")
        if offer is None:
            return None
        before, arguments = offer.shown, inside(request, "params", "arguments")
        offer.note_calls([str(name)])
        text = await off_loop(lambda: offer.fetch(arguments)) if name == FETCH_TOOLS else show_all_tools()
        if offer.shown != before:
            for params in self._listeners() if envelope(request) else [{}]:
                await self._connection.client.send({"method": TOOLS_CHANGED, "params": params})
        return complete(request, {"content": [{"type": "text", "text": text}]}) if name in WAYS_OUT else None

    def promise_changes(self, message: Json, request: Json | None) -> None:
        """Makes the server announce that its list of tools can change, which with routing it does."""
        if request and request["method"] in ("initialize", "server/discover"):
            if isinstance(tools := inside(message, "result", "capabilities").get("tools"), dict):
                tools["listChanged"] = True
        elif message.get("method") == _ACKNOWLEDGED:
            subscription = inside(message, "params", "_meta").get(SUBSCRIPTION_ID_META_KEY)
            if any(params["_meta"][SUBSCRIPTION_ID_META_KEY] == subscription for params in self._listeners()):
                message["params"]["notifications"] = inside(message, "params", "notifications") | {
                    "toolsListChanged": True
                }

    def _listeners(self) -> list[Json]:
        """From 2026-07-28 on, a notification goes to each subscription that has asked for its kind."""
        return [
            {"_meta": {SUBSCRIPTION_ID_META_KEY: request_id}}
            for request_id, request in self._open_requests.items()
            if request["method"] == "subscriptions/listen"
            and inside(request, "params", "notifications").get("toolsListChanged")
        ]


def _listing(tools: dict[str, Json], offer: Offer | None) -> list[Json]:
    if offer is None:
        return list(tools.values())
    annotations = {"readOnlyHint": True}
    own = [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters, "annotations": annotations}
        for tool in offer.ways_out
    ]
    return [*own, *(tools[name] for name in offer.shown)]
