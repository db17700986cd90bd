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
    ids: list[Annotated[str, Field(max_length=100)]] = Field(min_length=1, max_length=2 * queue.BATCH)


class Labelling(Selection):
    label: Label | None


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
            most_counted=queue.MOST_COUNTED,
        )

    @router.post("/card")
    def show_card(selection: Selection) -> Response:
        return pages.render("card", card=card(log, guard(), selection.ids))

    @router.post("/labels", status_code=204)
    def store_labels(labelling: Labelling) -> None:
        give_label(log, guard().policy, labelling.ids, labelling.label)

    return router
