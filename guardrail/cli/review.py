"""`guardrail review`: serves the review page on this machine."""

import secrets
import sys
import webbrowser
from typing import Annotated

import typer

from guardrail._util import serving, threads
from guardrail._util.extras import require
from guardrail.cli.common import ModelOption, PolicyOption, check_model
from guardrail.policy.load import find_policy, load_policy
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog


def review(
    policy: PolicyOption = None,
    model: ModelOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    opens: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in your browser.")] = True,
) -> None:
    """Label queued decisions, see how each gate is doing, and get rules proposed, in a local web page."""
    for module in ("fastapi", "jinja2", "uvicorn"):
        require(module, "serve")
    from guardrail.review.app import create_app

    check_model(model)
    file, token = find_policy(policy), secrets.token_urlsafe()
    database = Database.of_log(load_policy(file).log.url)
    with serving.listen(serving.LOOPBACK, port) as listener:
        is_new = database.file and not database.file.exists()
        app = create_app(DecisionLog(database), file, token, model)
        address = f"{serving.url_of(listener)}/?token={token}"
        print(f"Review at {address}\nPress Ctrl+C to stop.", flush=True)
        if is_new:
            print(f"Nothing has been logged in {database.file} yet.", file=sys.stderr)
        if opens:
            threads.start(lambda: webbrowser.open(address))  # some browsers do not return until they are closed
        serving.run(lambda: app, listener)
