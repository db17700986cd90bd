"""The addresses of the inbox, where a person answers the calls that are waiting now."""

import getpass
from collections.abc import Callable

from fastapi import APIRouter, Response

from guardrail.escalation.inbox import Inbox, Reply
from guardrail.guard import Guard
from guardrail.review.pages import Pages
from guardrail.storage.log import DecisionLog

_MOST_ASKS = 100


def inbox_routes(log: DecisionLog, guard: Callable[[], Guard], pages: Pages) -> APIRouter:
    router = APIRouter()

    @router.get("/inbox")
    def show_inbox() -> Response:
        asks = Inbox.of_log(log, guard().policy).waiting(most=_MOST_ASKS)
        return pages.render("inbox", asks=asks, most=_MOST_ASKS, user=getpass.getuser())

    @router.post("/v1/approvals/answer", status_code=204)
    def answer_ask(reply: Reply) -> None:
        Inbox.of_log(log, guard().policy).take(reply)

    return router
