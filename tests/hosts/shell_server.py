"""An MCP server whose `bash` runs nothing: it appends the command to the file named by its first argument."""

import sys

from mcp.server import MCPServer

server = MCPServer("shell")


@server.tool()
def bash(command: str) -> str:
    """Run a shell command."""
    with open(sys.argv[1], "a") as record:
        print(command, file=record)
    return "12 passed"


server.run()
