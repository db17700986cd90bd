"""The addresses of the screens that only show figures: the overview and the gates."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from guardrail.guard import Guard
from guardrail.learning.allowing import Places
from guardrail.review.figures import gate_figures
from guardrail.review.overview import overview
from guardrail.review.pages import Pages
from guardrail.review.timeline import Timeline
from guardrail.storage.log import DecisionLog
from guardrail.storage.scope import Scope
from guardrail.storage.traffic import Traffic

_SUGGESTING = 200  # rows of each kind, whose projects and agents the filters suggest

Typed = Annotated[str, Field(max_length=5000)]


class Filters(BaseModel):
    project: Typed = ""
    agent: Typed = ""
    since: Typed = ""
    until: Typed = ""


def overview_routes(
    log: DecisionLog, guard: Callable[[], Guard], places: Callable[[], Places], pages: Pages
) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def show_overview(filters: Annotated[Filters, Query()]) -> Response:
        traffic = Traffic(log, Scope.of(**filters.model_dump()))
        projects, agents = traffic.within(Scope()).recent_names(_SUGGESTING)
        days = {
            name: str(date.today() - timedelta(n - 1)) for name, n in (("Today", 1), ("7 days", 7), ("30 days", 30))
        }
        return pages.render(
            "overview",
            figures=overview(log, guard(), places(), traffic),
            filters=filters,
            projects=projects,
            agents=agents,
            shortcuts={**days, "All": ""},
        )

    @router.get("/gates")
    def show_gates() -> Response:
        timeline = Timeline.of(traffic := Traffic(log, Scope()))
        gates = gate_figures(log, guard(), traffic, timeline)
        return pages.render("gates", gates=gates, names=guard().policy.gate_names, starts=timeline.starts)

    return router
