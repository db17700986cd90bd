import asyncio
import os
import re
from contextlib import asynccontextmanager

from mcp import Client, types
from mcp.server import MCPServer
from mcp.shared.memory import create_client_server_memory_streams

from guardrail.adapters.mcp.peer import Peer
from guardrail.adapters.mcp.proxy import Proxy
from hosts import Blocking, guard_for


@asynccontextmanager
async def proxied(guard, functions, **options):
    tools = MCPServer("shell", log_level="ERROR")
    for function in functions:
        tools.add_tool(function)
    server = tools._lowlevel_server
    async with (
        create_client_server_memory_streams() as (client, downstream),
        create_client_server_memory_streams() as (upstream, servers_ends),
    ):
        proxy = Proxy(Peer(*downstream), Peer(*upstream), guard, cwd=os.getcwd(), **options)
        running = asyncio.gather(proxy.run(), server.run(*servers_ends, server.create_initialization_options()))
        yield client
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


class McpProxy(Blocking):
    """The SDK's client and server, with the proxy between them. Each message from the user starts a new proxy."""

    mode, sees_replies = "auto", False

    def start(self, policy):
        self.guard = guard_for(policy)

    def work(self):
        asyncio.run(self._talk())

    async def _talk(self):
        async with Client(
            proxied(self.guard, [self.bash]), mode=self.mode, elicitation_callback=self._elicit
        ) as client:
            while not isinstance(move := self.next_move(), str):
                results = await asyncio.gather(*(client.call_tool("bash", {"command": c}) for c in move.values()))
                texts = ("\n".join(block.text for block in result.content) for result in results)
                self.told |= dict(zip(move, texts, strict=True))

    async def _elicit(self, context, params):
        command, *_ = re.findall(r'\{"command": "(.*?)"\}', params.message)
        return types.ElicitResult(action="accept" if await asyncio.to_thread(self.ask, command) else "decline")


class LegacyMcpProxy(McpProxy):
    mode = "legacy"
