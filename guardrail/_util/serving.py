"""What the review page and the HTTP API share: listening, knowing this machine's names, and running uvicorn."""

import re
import signal
import socket
import sys
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

from guardrail.errors import GuardrailError

LOOPBACK = "127.0.0.1"

_LOCAL_HOST = re.compile(r"(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?", re.IGNORECASE)


def is_local_host(header: str) -> bool:
    """A page that gets here by DNS rebinding names its own host. Any port will do, so that SSH can forward one."""
    return bool(_LOCAL_HOST.fullmatch(header))


def listen(host: str, port: int, *, only_loopback: str | None = None) -> socket.socket:
    """With `only_loopback`, any other address is refused, and that text says why."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, where a name has both
        if only_loopback and not ip_address(address[0]).is_loopback:
            raise GuardrailError(only_loopback)
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise GuardrailError(f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}") from None


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def run(make_app: Callable[[], Any], listener: socket.socket, workers: int = 1) -> None:
    """Serves until the process is told to stop. With several workers, each calls `make_app`, which must pickle."""
    from uvicorn import Config, Server
    from uvicorn.supervisors import Multiprocess

    config = Config(
        make_app,
        factory=True,
        workers=workers,
        ws="none",
        log_level="warning",
        access_log=False,  # the review page's addresses hold its token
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
