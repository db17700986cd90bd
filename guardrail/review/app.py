"""The page's addresses."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles

from guardrail.errors import GuardrailError, StepError
from guardrail.escalation.inbox import Closed, NoSuchAsk
from guardrail.gates.audits import Floors
from guardrail.guard import Guard
from guardrail.review import proposals
from guardrail.review.access import Access
from guardrail.review.figures import gate_figures
from guardrail.review.inbox_routes import inbox_routes
from guardrail.review.pages import Pages
from guardrail.review.queue_routes import queue_routes
from guardrail.steps import RiskStep
from guardrail.storage.log import DecisionLog

_MOST_BYTES = 100_000


def create_app(log: DecisionLog, policy_file: Path, token: str, model: str | None = None) -> FastAPI:
    # A trace would carry the token.
    app = FastAPI(openapi_url=None, max_body_size=_MOST_BYTES, telemetry={"exclude": lambda scope: True})
    pages = Pages(token)
    app.middleware("http")(Access(token))
    app.mount("/static", StaticFiles(packages=[("guardrail.review", "static")]))

    @lru_cache(1)
    def guard_as_of(saved: int | None) -> Guard:
        built = Guard(policy_file, model=model, log=False, reload=False)
        built.floors = Floors(log, built.policy)
        return built

    def guard() -> Guard:
        """Follows the policy file, into which proposed rules get pasted."""
        saved = None
        with suppress(OSError):  # loading it will name the cause
            saved = policy_file.stat().st_mtime_ns
        return guard_as_of(saved)

    with log.database.transaction():  # a log that cannot be opened is reported now
        pass
    guard().rehearse(RiskStep(tool="bash", arguments={"command": "true"}))  # so that no page waits for the model

    app.include_router(queue_routes(log, guard, pages))
    app.include_router(inbox_routes(log, guard, pages))

    @app.get("/")
    @app.get("/gates")
    def show_gates() -> Response:
        return pages.render("gates", gates=gate_figures(log, guard().policy, guard().models))

    @app.get("/rules")
    def show_rules() -> Response:
        proposed = proposals.propose(log, guard())
        return pages.render("rules", proposed=proposed, repeats=proposals.REPEATS, grave=proposals.GRAVE_EFFECTS)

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
