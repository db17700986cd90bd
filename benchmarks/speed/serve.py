"""Times `guardrail serve` beside a bare loop of `decide`, and a call through the MCP proxy beside a direct one."""

import asyncio
import json
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from threading import Barrier

import uvloop
from mcp import Client, StdioServerParameters

from benchmarks.speed.timing import GUARDRAIL, fresh_home, real_commands, some, steps_by_gate
from guardrail.guard import Guard
from recipe.data import Row

_WARM_UP = {"gate": "risk", "tool": "bash", "arguments": {"command": ":"}}
_ORDERS_SERVER = """
from mcp.server import MCPServer
server = MCPServer("orders")
@server.tool(description="Look up an order by its id.")
def get_order(id: int) -> str:
    return f"Order {id} was shipped on Monday."
server.run()
"""


def loop_throughput(steps: list[Row], workers: int = 1) -> float:
    """Decisions a second, by that many processes that divide the steps and share one log."""
    spawning = multiprocessing.get_context("spawn")
    with fresh_home(), spawning.Manager() as manager, ProcessPoolExecutor(workers, spawning) as pool:
        start = manager.Barrier(workers)
        loops = [pool.submit(_loop, steps[at::workers], start) for at in range(workers)]
        return len(steps) / max(loop.result() for loop in loops)


@contextmanager
def serving(*options: str) -> Iterator[int]:
    """Runs `guardrail serve`, and gives its port."""
    command = [*GUARDRAIL, "serve", "--port", "0", "--rate-limit", "1000000", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(next(iter(server.stdout or ())).rpartition(":")[2])
        finally:
            server.terminate()


def serve_throughput(steps: list[Row], workers: int = 1, clients: int = 32) -> dict[str, float]:
    """Decisions a second and milliseconds for each, with clients that each send a step as the last is answered."""
    with fresh_home(), serving("--workers", str(workers)) as port:
        for _ in range(1 if workers == 1 else 5):  # until every worker has started
            uvloop.run(_load(port, [_WARM_UP] * clients, clients))
            time.sleep(0.3)
        seconds, times = uvloop.run(_load(port, steps, clients))
    slow = quantiles(times, n=20, method="inclusive")[-1]
    return {"per_second": len(steps) / seconds, "median_ms": median(times), "p95_ms": slow}


def mcp_call_times(calls: int) -> dict[str, float]:
    """Median milliseconds of one harmless call, whose arguments and result differ each time, taken in turns."""
    direct = [sys.executable, "-c", _ORDERS_SERVER]

    def connect(command: list[str]) -> Client:
        return Client(StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ)))

    async def run() -> dict[str, float]:
        times: dict[str, list[float]] = {"direct_ms": [], "proxied_ms": []}
        async with connect(direct) as plain, connect([*GUARDRAIL, "mcp", "--", *direct]) as proxied:
            for order in range(calls + 1):
                for name, client in zip(times, (plain, proxied), strict=True):
                    started = time.perf_counter()
                    result = await client.call_tool("get_order", {"id": 1000 + order})
                    times[name].append(1000 * (time.perf_counter() - started))
                    assert not result.is_error, result
        return {name: median(taken[1:]) for name, taken in times.items()}

    with fresh_home():
        return asyncio.run(run())


def _loop(steps: list[Row], start: Barrier) -> float:
    guard = Guard(approver="interrupt")
    guard.decide(_WARM_UP)
    start.wait()
    started = time.perf_counter()
    for step in steps:
        guard.decide(step)
    return time.perf_counter() - started


async def _load(port: int, steps: list[Row], clients: int) -> tuple[float, list[float]]:
    """Writes bytes to bare sockets: an HTTP library would take a good share of the cores that it is measuring."""
    head = b"POST /v1/decide HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
    requests = iter([head % len(body) + body for body in (json.dumps(step).encode() for step in steps)])
    times: list[float] = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in requests:
            sent = time.perf_counter()
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", headers)[0]))
            assert headers.startswith(b"HTTP/1.1 200"), body
            times.append(1000 * (time.perf_counter() - sent))
        writer.close()

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return time.perf_counter() - started, times


def run(data: Path) -> None:
    steps = real_commands(data)
    for workers in (1, 2):
        rounds = [(loop_throughput(steps, workers), serve_throughput(steps, workers)) for _ in range(some(3))]
        loop, rate = median(bare for bare, _ in rounds), median(served["per_second"] for _, served in rounds)
        print(f"{workers} processes: a loop decides {loop:.0f} a second, `serve` {rate:.0f} ({rate / loop:.0%})")
    for gate, sample in steps_by_gate(data, some(100)).items():
        served = serve_throughput(sample, clients=1)
        print(f"| `{gate}`, `POST /v1/decide` | {len(sample)} | {served['median_ms']:.2f} | {served['p95_ms']:.2f} |")
    print(
        "An MCP call: {direct_ms:.1f} ms direct, {proxied_ms:.1f} ms through the proxy".format(
            **mcp_call_times(some(300))
        )
    )
