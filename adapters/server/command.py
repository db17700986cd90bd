"""`guardrail serve`."""

import gc
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from ipaddress import ip_address
from typing import Annotated, Any

import typer

from guardrail.cli.common import ModelOption, PolicyOption, check_model
from guardrail.errors import GuardrailError
from guardrail.extras import require
from guardrail.guard import Guard

KEY_VARIABLE = "GUARDRAIL_API_KEY"


def serve(
    host: Annotated[str, typer.Option(help=f"Any address but loopback needs a key in {KEY_VARIABLE}.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8750,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes. Use one for each core.")] = 1,
    rate_limit: Annotated[int, typer.Option(min=1, help="Requests a second, for each client and worker.")] = 2000,
    policy: PolicyOption = None,
    model: ModelOption = None,
) -> None:
    """Answer steps and questions over HTTP."""
    for module in ("starlette", "uvicorn", "prometheus_client", "zstandard"):
        require(module, "serve")
    from guardrail.adapters.server.steps import check_log

    check_model(model)
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    with _listen(host, port, has_key=bool(key)) as listener, tempfile.TemporaryDirectory(prefix="guardrail-") as counts:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counts  # where the workers add up their metrics
        load = partial(_loaded_guard, policy, model)
        load_guard: Callable[[], Guard] = cache(load) if workers == 1 else load
        check_log(load_guard())  # a fault is reported once, here, rather than by every worker
        gc.collect()  # a supervisor needs neither the models nor the log
        address, port = listener.getsockname()[:2]
        print(f"Guardrail listens on http://{f'[{address}]' if ':' in address else address}:{port}", flush=True)
        _run(partial(_app, load_guard, key, rate_limit), listener, workers)


def _listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, where a name has both
        if not (has_key or ip_address(address[0]).is_loopback):
            raise GuardrailError(f"Other machines can reach {host}, so it needs a key: set {KEY_VARIABLE}.")
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise GuardrailError(f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}") from None


def _loaded_guard(policy: str | None, model: str | None) -> Guard:
    guard = Guard(policy, model=model, approver="interrupt")
    for gate in guard.policy.gate_names:
        guard.models.for_gate(gate)
    return guard


def _app(load_guard: Callable[[], Guard], key: str | None, rate_limit: int) -> Any:
    from guardrail.adapters.server.app import Api  # prometheus_client reads the environment as it is imported

    return Api(load_guard(), key, rate_limit)


def _run(make_app: Callable[[], Any], listener: socket.socket, workers: int) -> None:
    from uvicorn import Config, Server
    from uvicorn.supervisors import Multiprocess

    config = Config(
        make_app,
        factory=True,
        workers=workers,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients and load balancers keep a connection, so that they close it
        timeout_graceful_shutdown=30,
        timeout_worker_healthcheck=60,
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises it again when it has finished
    if workers == 1:
        Server(config).run([listener])
    else:
        Multiprocess(config, [listener]).run()
