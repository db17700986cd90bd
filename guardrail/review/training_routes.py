"""The addresses at which a person trains the gates and rolls a training back."""

from collections.abc import Callable
from copy import copy

from fastapi import APIRouter, Response
from pydantic import BaseModel

from guardrail.guard import Guard
from guardrail.learning.runs import last_training
from guardrail.review.pages import Pages
from guardrail.review.training import Runs, gate_trainings
from guardrail.storage.log import DecisionLog


class Shown(BaseModel):
    id: str  # the head of the last training


def training_routes(log: DecisionLog, guard: Callable[[], Guard], pages: Pages) -> APIRouter:
    router, runs = APIRouter(), Runs(log, guard)

    @router.get("/training")
    def show_training() -> Response:
        run = copy(runs.latest)  # first, so that a run which ends meanwhile is not shown as over without its models
        return pages.render("training", run=run, gates=gate_trainings(log, guard()), last=last_training(guard())[1])

    @router.get("/training/progress")
    def show_progress() -> str | None:
        """None once the training is over."""
        return ["starting", *run.reports][-1] if (run := runs.latest) and not run.is_over else None

    @router.post("/v1/guard/train")
    def train() -> str:
        runs.start()
        return ""

    @router.post("/v1/guard/rollback")
    def roll_back(shown: Shown) -> str:
        return f"Rolled back: {', '.join(trained.gate for trained in runs.roll_back(shown.id))}."

    return router
