"""The page's addresses."""

import getpass
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, get_args

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from guardrail.errors import GuardrailError, StepError
from guardrail.escalation.inbox import Closed, Inbox, NoSuchAsk, Reply
from guardrail.gates.audits import Floors
from guardrail.guard import Guard
from guardrail.review import proposals, queue
from guardrail.review.access import Access
from guardrail.review.card import card
from guardrail.review.figures import gate_figures
from guardrail.review.labels import Label, give_label
from guardrail.review.pages import Pages
from guardrail.steps import RiskStep
from guardrail.storage.log import DecisionLog
from guardrail.verdict import Action

_MOST_BYTES = 100_000
_MOST_ASKS = 100


class Selection(BaseModel):
    ids: list[Annotated[str, Field(max_length=100)]] = Field(min_length=1, max_length=2 * queue.BATCH)


class Labelling(Selection):
    label: Label | None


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

    @app.get("/queue")
    def show_queue(filters: Annotated[queue.Filters, Query()]) -> Response:
        policy = guard().policy
        return pages.render(
            "queue",
            batch=queue.batch(log, policy, filters),
            filters=filters,
            gates=policy.gate_names,
            actions=get_args(Action),
            most_counted=queue.MOST_COUNTED,
        )

    @app.post("/card")
    def show_card(selection: Selection) -> Response:
        return pages.render("card", card=card(log, guard(), selection.ids))

    @app.post("/labels", status_code=204)
    def store_labels(labelling: Labelling) -> None:
        give_label(log, guard().policy, labelling.ids, labelling.label)

    @app.get("/inbox")
    def show_inbox() -> Response:
        asks = Inbox.of_log(log, guard().policy).waiting(most=_MOST_ASKS)
        return pages.render("inbox", asks=asks, most=_MOST_ASKS, user=getpass.getuser())

    @app.post("/v1/approvals/answer", status_code=204)
    def answer_ask(reply: Reply) -> None:
        Inbox.of_log(log, guard().policy).take(reply)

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
