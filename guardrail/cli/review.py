"""`guardrail review`: serves the review page on this machine."""

import os
import secrets
import socket
import webbrowser
from typing import Annotated

import typer

from guardrail import threads
from guardrail.cli.common import PolicyOption, open_log
from guardrail.errors import GuardrailError
from guardrail.extras import require
from guardrail.policy.load import find_policy, load_policy

_LOOPBACK = "127.0.0.1"


def review(
    policy: PolicyOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    opens: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in your browser.")] = True,
) -> None:
    """Label queued decisions, see how each gate is doing, and get rules proposed, in a local web page."""
    for module in ("fastapi", "jinja2", "uvicorn"):
        require(module, "serve")
    import uvicorn

    from guardrail.review.app import create_app

    file, token = find_policy(policy), secrets.token_urlsafe()
    log = open_log(load_policy(file))
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise GuardrailError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}.") from None
    with listener:
        config = uvicorn.Config(create_app(log, file, token), log_level="warning", access_log=False, ws="none")
        config.load()
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        print(f"Review at {address}\nPress Ctrl+C to stop.", flush=True)
        if opens:
            threads.start(lambda: webbrowser.open(address))  # some browsers do not return until they are closed
        uvicorn.Server(config).run([listener])
