"""The addresses of the queue, where a person labels logged decisions."""

from collections.abc import Callable
from typing import Annotated, get_args

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from guardrail.guard import Guard
from guardrail.review import queue
from guardrail.review.card import card
from guardrail.review.labels import Label, give_label
from guardrail.review.pages import Pages
from guardrail.storage.log import DecisionLog
from guardrail.verdict import Action


class Selection(BaseModel):
    ids: list[queue.RowId] = Field(min_length=1, max_length=queue.MOST_IN_GROUP)


class Labelling(Selection):
    label: Label | None
    replaces: Label | None = None


def queue_routes(log: DecisionLog, guard: Callable[[], Guard], pages: Pages) -> APIRouter:
    router = APIRouter()

    @router.get("/queue")
    def show_queue(filters: Annotated[queue.Filters, Query()]) -> Response:
        policy = guard().policy
        return pages.render(
            "queue",
            batch=queue.batch(log, policy, filters),
            filters=filters,
            gates=policy.gate_names,
            actions=get_args(Action),
            is_log_empty=queue.is_empty(log),
            log_name=log.database.name,
        )

    @router.post("/card")
    def show_card(selection: Selection) -> Response:
        return pages.render("card", card=card(log, guard(), selection.ids))

    @router.post("/v1/guard/labels", status_code=204)  # an agent's own call to an address in /v1/guard asks
    def store_labels(labelling: Labelling) -> None:
        give_label(log, guard().policy, labelling.ids, labelling.label, labelling.replaces)

    return router
