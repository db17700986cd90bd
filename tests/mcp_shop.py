"""An MCP server whose tools only note that they ran. As a script, it serves on standard input and output."""

import asyncio
import os

from mcp import types
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

ANYTHING = {"type": "object"}
BY_REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
YES_OR_NO = {"type": "object", "properties": {"sure": {"type": "boolean"}}}


def tool(name, description, schema=ANYTHING, **hints):
    return types.Tool(
        name=name, description=description, input_schema=schema, annotations=types.ToolAnnotations(**hints)
    )


class Shop:
    def __init__(self):
        self.ran, self.started, self.cancelled = [], asyncio.Event(), asyncio.Event()
        self.bus, self.data = InMemorySubscriptionBus(), None
        self.tools = [
            tool("get_order", "Look up an order by its id.", BY_REGION),
            tool("bash", "Run a shell command.", destructive_hint=True),
            tool("refund", "Refund a payment."),
            tool("delete_database", "Permanently delete a database.", read_only_hint=True, destructive_hint=False),
            tool("get_report", "Get the sales report.", destructive_hint=True),
            tool("get_variable", "Show a setting."),
        ]
        self.server = Server(
            "shop",
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_list_prompts=self.list_prompts,
            on_get_prompt=self.get_prompt,
            on_read_resource=self.read_resource,
            on_subscriptions_listen=ListenHandler(self.bus),
        )

    async def serve(self, incoming, outgoing):
        options = self.server.create_initialization_options(NotificationOptions(tools_changed=True))
        await self.server.run(incoming, outgoing, options)

    async def list_tools(self, context, params):
        at = int(params.cursor) if params and params.cursor else 0
        return types.ListToolsResult(
            tools=self.tools[at : at + 2], next_cursor=str(at + 2) if self.tools[at + 2 :] else None
        )

    async def call_tool(self, context, params):
        arguments, is_modern = params.arguments or {}, context.session.protocol_version >= "2026"
        text = arguments.get("reply", f"{params.name} succeeded")
        match arguments.get("then"):
            case "confirm" if not is_modern:
                text = str((await context.session.elicit_form("Sure?", YES_OR_NO)).content)
            case "confirm" if params.request_state != "asked":
                asking = types.ElicitRequestFormParams(message="Sure?", requested_schema=YES_OR_NO)
                requests = {"sure": types.ElicitRequest(params=asking)}
                return types.InputRequiredResult(input_requests=requests, request_state="asked")
            case "confirm":
                text = str(params.input_responses["sure"].content)
            case "progress":
                await context.session.report_progress(1, 2)
            case "hang":
                self.started.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    self.cancelled.set()
            case "restock":
                self.tools[2] = tool("get_stock", "Look up how many items are in stock.")
                await (self.bus.publish(ToolsListChanged()) if is_modern else context.session.send_tool_list_changed())
            case "show":
                text = os.environ["SHOP_NAME"]
            case "exit":
                os._exit(1)
        self.ran.append((params.name, arguments))
        rest = {"is_error": arguments.get("fails", False), "structured_content": self.data}
        return types.CallToolResult(content=[types.TextContent(text=text)], **rest)

    async def list_prompts(self, context, params):
        return types.ListPromptsResult(prompts=[types.Prompt(name="greet")])

    async def get_prompt(self, context, params):
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=types.TextContent(text="Hi"))])

    async def read_resource(self, context, params):
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text="Open daily")])


async def main():
    print("A banner, which is no protocol.", flush=True)
    async with stdio_server() as ends:
        await Shop().serve(*ends)


if __name__ == "__main__":
    asyncio.run(main())
