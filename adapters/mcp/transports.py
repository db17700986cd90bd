"""The proxy's two ends: the client on standard input and output, and the server as a child or at a URL."""

import asyncio
import base64
import json
import logging
import os
import re
import shutil
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from string import Template
from typing import Any, cast

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.stdio import stdio_server

from guardrail._util import threads
from guardrail.adapters.mcp.peer import Peer
from guardrail.adapters.mcp.proxy import Proxy
from guardrail.adapters.mcp.renewal import SessionRenewal
from guardrail.errors import GuardrailError
from guardrail.guard import Guard

Transport = AbstractAsyncContextManager[tuple[Any, Any]]

_HEADER = re.compile(r"([\w-]+):[ \t]*([ -~]*?)\s*", re.ASCII)

_logger = logging.getLogger("mcp")


class _WithoutTraceback(logging.Formatter):
    """Drops the traceback that the SDK logs for each stray line from a server, which would quote the line."""

    def formatException(self, ei: Any) -> str:
        return ""


def open_server(server: list[str], headers: list[str]) -> Transport:
    target, *arguments = server
    if target.lower().startswith(("http://", "https://")):
        with suppress(httpx2.InvalidURL):
            if httpx2.URL(target).host and not arguments:
                return _over_http(target, dict(map(_parse_header, headers)))
        raise GuardrailError("Give one valid URL, with nothing after it. Options go before `--`.")
    if headers:
        raise GuardrailError("`--header` is for a server at a URL. A command inherits this environment.")
    if not shutil.which(target):
        raise GuardrailError(f"Cannot start the MCP server: there is no program `{target}`.")
    return stdio_client(StdioServerParameters(command=target, args=arguments, env=dict(os.environ)))


def run_proxy(upstream: Transport, guard: Guard, **options: Any) -> None:
    """Returns when the client has gone, and raises GuardrailError if the server went first."""
    warnings = logging.StreamHandler()
    warnings.setFormatter(_WithoutTraceback("guardrail mcp: %(message)s"))
    _logger.addHandler(warnings)
    loading = threads.start(lambda: [guard.models.for_gate(gate) for gate in ("risk", "result")])
    try:
        if not asyncio.run(_relay(upstream, guard, **options)):
            raise GuardrailError("The MCP server has stopped.")
    except* (asyncio.CancelledError, BrokenPipeError):
        pass
    except* OSError as errors:
        raise GuardrailError(f"Cannot run the MCP server: {errors.exceptions[0]}") from None
    finally:
        loading.exception()  # a process that exits while ONNX Runtime is loading may abort


async def _relay(upstream: Transport, guard: Guard, **options: Any) -> bool:
    task: Any = asyncio.current_task()
    with suppress(NotImplementedError):  # Windows has no such signal, and ends the child with its job
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # so that the child is stopped too
    lines: asyncio.Queue[str] = asyncio.Queue()
    async with upstream as server, stdio_server(stdin=cast(Any, _input_lines(lines))) as client, client[1]:
        client_left = await Proxy(Peer(*client), Peer(*server), guard, **options).run()
        client[0].close()
        lines.put_nowait("")
    return client_left


async def _input_lines(lines: asyncio.Queue[str]) -> AsyncIterator[str]:
    """Yields standard input's lines, until the queue gets an empty string. The SDK's own reader cannot be stopped."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        with open(os.dup(sys.stdin.fileno()), encoding="utf-8-sig", errors="replace") as stdin:
            for line in filter(str.strip, stdin):
                for message in _unbatched(line):
                    loop.call_soon_threadsafe(lines.put_nowait, message)

    threads.start(read).add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(lines.put_nowait, ""))
    while line := await lines.get():
        yield line


def _unbatched(line: str) -> list[str]:
    """Splits a JSON-RPC batch into its messages, since the SDK would drop it."""
    if line.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return [json.dumps(message) for message in json.loads(line)] or [line]
    return [line]


@asynccontextmanager
async def _over_http(url: str, headers: dict[str, str]) -> AsyncIterator[tuple[Any, Any]]:
    timeout = httpx2.Timeout(30, read=None)  # the client sets deadlines
    if (address := httpx2.URL(url)).userinfo:  # the client would make this header itself, but for `auth`
        login = base64.b64encode(f"{address.username}:{address.password}".encode()).decode()
        headers = {**headers, "Authorization": f"Basic {login}"}
    hooks = {"response": [_report_status]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks=hooks, auth=SessionRenewal()) as http,
        streamable_http_client(url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True) as ends,
    ):
        yield ends


async def _report_status(response: httpx2.Response) -> None:
    """Logs an HTTP error's status, which the SDK leaves out. With 400, 404 or 405, a server only declines a feature."""
    if response.is_error and response.status_code not in (400, 404, 405):
        _logger.warning("The server answered %s %s.", response.status_code, response.reason_phrase)


def _parse_header(text: str) -> tuple[str, str]:
    try:
        text = Template(text).substitute(os.environ)
    except KeyError as error:
        raise GuardrailError(f"`--header` names ${error.args[0]}, which is not set.") from None
    except ValueError:
        raise GuardrailError("`--header` takes $NAME or ${NAME} for a variable, and `$$` for a dollar sign.") from None
    if not (header := _HEADER.fullmatch(text)):
        raise GuardrailError("`--header` takes 'Name: value', in ASCII.")
    return header[1], header[2]
