"""Puts the page's screens together into one web application."""

import mimetypes
from functools import lru_cache, partial
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles

from guardrail.errors import GuardrailError, PolicyError, StepError
from guardrail.escalation.inbox import Closed, NoSuchAsk
from guardrail.gates.audits import Floors
from guardrail.guard import Guard
from guardrail.learning.allowing import Places
from guardrail.policy.hooks import policy_here
from guardrail.policy.load import Layer, load_policy
from guardrail.review.access import Access
from guardrail.review.inbox_routes import inbox_routes
from guardrail.review.overview import overview
from guardrail.review.overview_routes import overview_routes
from guardrail.review.pages import Pages
from guardrail.review.queue_routes import queue_routes
from guardrail.review.rule_routes import rule_routes
from guardrail.review.training_routes import training_routes
from guardrail.steps import RiskStep
from guardrail.storage.log import DecisionLog
from guardrail.storage.scope import Scope, start_of_today
from guardrail.storage.traffic import Traffic

_MOST_BYTES = 100_000


def create_app(log: DecisionLog, policy: str | Path | None, token: str, model: str | None = None) -> FastAPI:
    """`policy` and `model` are as the user gave them."""
    # A trace would carry the token.
    app = FastAPI(openapi_url=None, max_body_size=_MOST_BYTES, telemetry={"exclude": lambda scope: True})
    pages = Pages(token)
    app.state.access = access = Access(token)
    app.middleware("http")(access)
    for suffix, kind in ((".js", "text/javascript"), (".css", "text/css")):  # Windows' registry may say otherwise
        mimetypes.add_type(kind, suffix)
    app.mount("/static", StaticFiles(packages=[("guardrail.review", "static")]))

    log_url = load_policy(policy_here(policy)).log.url

    @lru_cache(1)
    def guard_as_of(layer: Layer) -> Guard:
        built = Guard(layer.file, model=model, log=False, reload=False)
        if built.policy.log.url != log_url:
            raise PolicyError(f"{layer.file} now names another log. Restart `guardrail review` to read that one.")
        built.floors = Floors(log, built.policy)
        return built

    def guard() -> Guard:
        """Follows the policy, also one that is written after the start."""
        return guard_as_of(Layer.read(policy_here(policy)))

    places_like = lru_cache(1)(partial(Places, policy=policy))

    def places() -> Places:
        return places_like(guard())

    # A log that cannot be opened is reported now, and no page has to wait for the model or the labels.
    guard().rehearse(RiskStep(tool="bash", arguments={"command": "true"}))
    overview(log, guard(), places(), Traffic(log, Scope(since=start_of_today())))

    app.include_router(overview_routes(log, guard, places, pages))
    app.include_router(rule_routes(log, guard, places, pages))
    app.include_router(training_routes(log, guard, pages))
    app.include_router(queue_routes(log, guard, pages))
    app.include_router(inbox_routes(log, guard, pages))

    def explain(request: Request, cause: str, status: int) -> Response:
        if request.method == "POST":
            return PlainTextResponse(cause.encode(errors="replace"), status)
        return pages.render("problem", status, cause=cause)

    @app.exception_handler(GuardrailError)
    def explain_error(request: Request, error: GuardrailError) -> Response:
        return explain(request, str(error), 400 if isinstance(error, StepError | NoSuchAsk | Closed) else 503)

    @app.exception_handler(RequestValidationError)
    def explain_request(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return explain(request, f"`{problem['loc'][:2][-1]}`: {problem['msg']}.", 400)

    return app
