"""What the proxy learns as messages pass: the protocol's version, what the client can do, and the server's tools."""

import asyncio

from mcp.shared import inbound
from mcp.types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY

from guardrail.adapters.mcp.peer import Json, Peer, inside

TOOLS_CHANGED = "notifications/tools/list_changed"

_ENVELOPE = (PROTOCOL_VERSION_META_KEY, CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY)
_LISTING_SECONDS = 30


def envelope(request: Json) -> Json:
    """Returns the metadata that replaces the handshake in each request from 2026-07-28 on. It is empty before that."""
    meta = inside(request, "params", "_meta")
    return {key: meta[key] for key in _ENVELOPE if key in meta} if PROTOCOL_VERSION_META_KEY in meta else {}


def complete(request: Json, result: Json, **since_2026: object) -> Json:
    """Returns the proxy's own final reply to a request, in the form that the request's version has."""
    return {"result": result | ({"resultType": "complete", **since_2026} if envelope(request) else {})}


class Connection:
    def __init__(self, client: Peer, server: Peer) -> None:
        self.client, self.server = client, server
        self._version: str | None = None  # these two come from the handshake
        self._capabilities: Json = {}
        self._tools: dict[str, Json] = {}
        self._listing = asyncio.Lock()

    def note_reply(self, request: Json, reply: Json) -> None:
        if request["method"] == "initialize":
            self._capabilities = inside(request, "params", "capabilities")
            self._version = inside(reply, "result").get("protocolVersion")
        elif request["method"] == "tools/list":
            self._tools |= _listed(reply)

    def forget_tools(self) -> None:
        self._tools = {}

    def can_elicit(self, request: Json) -> bool:
        capabilities = inside(envelope(request), CLIENT_CAPABILITIES_META_KEY) or self._capabilities
        modes = capabilities.get("elicitation")
        return isinstance(modes, dict) and ("form" in modes or not modes)

    async def tool_of(self, call: Json) -> Json | None:
        """The server's listing of the tool, which the client need not have asked for. None if it has none."""
        name = call["params"]["name"]
        if name not in self._tools:
            async with self._listing:
                if name not in self._tools:
                    self._tools = await self._list_tools(envelope(call))
        return self._tools.get(name)

    async def tools(self, request: Json, *, afresh: bool) -> dict[str, Json]:
        """Returns the server's tools by name, from all pages of its list."""
        async with self._listing:
            if afresh or not self._tools:
                self._tools = await self._list_tools(envelope(request))
            return self._tools

    def headers_for(self, message: Json) -> dict[str, str]:
        """Returns the HTTP headers that a server at a URL expects with the message."""
        if not (version := envelope(message).get(PROTOCOL_VERSION_META_KEY)):
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        method, params = message["method"], message["params"]
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: str(version), inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method)), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call":
                mirrored = inbound.x_mcp_header_map(inside(self._tools, name, "inputSchema"))
                headers |= inbound.mcp_param_headers(mirrored, inside(params, "arguments"))
        return headers

    async def _list_tools(self, meta: Json) -> dict[str, Json]:
        tools: dict[str, Json] = {}
        request: Json = {"method": "tools/list", "params": {"_meta": meta} if meta else {}}
        async with asyncio.timeout(_LISTING_SECONDS):
            while True:
                reply = await self.server.exchange(request, self.headers_for(request))
                if "error" in reply:
                    raise ConnectionError(f"The server did not list its tools: {reply['error']['message']}")
                tools |= _listed(reply)
                if (cursor := reply["result"].get("nextCursor")) in (None, request["params"].get("cursor")):
                    return tools
                request["params"]["cursor"] = cursor


def _listed(reply: Json) -> dict[str, Json]:
    tools = inside(reply, "result").get("tools")
    listed = tools if isinstance(tools, list) else []
    return {tool["name"]: tool for tool in listed if isinstance(inside(tool).get("name"), str)}
