"""`guardrail review`: serves the review page on this machine."""

import gc
import secrets
import sys
import webbrowser
from typing import Annotated

import typer

from guardrail._util import serving, threads
from guardrail._util.extras import require
from guardrail.cli.common import ModelOption, PolicyOption, check_model
from guardrail.policy.hooks import policy_here
from guardrail.policy.load import load_policy
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog


def review(
    policy: PolicyOption = None,
    model: ModelOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    opens: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in your browser.")] = True,
) -> None:
    """Open a local web page to see what the guard has done, label its decisions, train it and add rules."""
    for module in ("fastapi", "jinja2", "uvicorn"):
        require(module, "serve")
    from guardrail.review.app import create_app

    check_model(model)
    database, token = Database.of_log(load_policy(policy_here(policy)).log.url), secrets.token_urlsafe()
    with serving.listen(serving.LOOPBACK, port) as listener:
        is_new = database.is_missing
        app = create_app(DecisionLog(database), policy, token, model)
        origin = serving.url_of(listener)
        print(f"Review at {origin}/?token={token}\nPress Ctrl+C to stop.", flush=True)
        if is_new:
            print(f"Nothing has been logged in {database.file} yet.", file=sys.stderr)
        if opens:
            address = f"{origin}/?ticket={app.state.access.ticket()}"
            threads.start(lambda: webbrowser.open(address))  # some browsers do not return until they are closed
        gc.freeze()  # or a page may wait while all that was imported is searched for garbage
        serving.run(lambda: app, listener)
