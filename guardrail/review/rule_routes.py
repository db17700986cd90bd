"""The addresses at which a person sees a rule's diff, and adds the rule to their policy."""

import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter, Response
from pydantic import BaseModel

from guardrail.calls.effects import GRAVE_EFFECTS
from guardrail.errors import PolicyError, StepError
from guardrail.gates.registry import is_logged_call
from guardrail.guard import Guard
from guardrail.learning.allowing import Places
from guardrail.learning.call_rules import has_grave_stop
from guardrail.policy.schema import Rule
from guardrail.policy.writing import Edit, rule_line
from guardrail.redact import redact
from guardrail.review import proposals
from guardrail.review.pages import Pages
from guardrail.storage.log import DecisionLog

_MOST_OFFERS = 200


@dataclass(frozen=True)
class OfferedEdit:
    """An edit that a page has shown. Only such an edit can be saved, and only as it was shown."""

    id: str
    rules: list[Rule]
    edit: Edit | None
    problem: str | None = None  # why there is no edit

    @property
    def diff(self) -> list[str]:
        """Without secrets, since a line nearby may hold the log's password."""
        return [line[0] + redact(line[1:]) for line in self.edit.diff] if self.edit else []

    @property
    def to_paste(self) -> str:
        """With the indent that the policy's list of rules has."""
        added = [line[1:] for line in self.diff if line[0] == "+"]
        items = (line for line in added if line.lstrip().startswith("- "))
        indent = next((line.partition("-")[0] for line in items), " " * 4)
        return "".join(f"{indent}{rule_line(rule)}\n" for rule in self.rules)


class ChosenEdit(BaseModel):
    id: str


def rule_routes(log: DecisionLog, guard: Callable[[], Guard], places: Callable[[], Places], pages: Pages) -> APIRouter:
    router, offers = APIRouter(), deque[OfferedEdit](maxlen=_MOST_OFFERS)

    def offer(rules: list[Rule], edit_for: Callable[[list[Rule]], Edit]) -> OfferedEdit:
        try:
            made = OfferedEdit(secrets.token_hex(), rules, edit_for(rules))
        except PolicyError as error:
            return OfferedEdit("", rules, None, str(error))
        offers.append(made)
        return made

    @router.get("/rules")
    def show_rules() -> Response:
        proposed = proposals.propose(log, guard(), places())
        offered = [(each, offer([each.rule], partial(Edit.adding, layer=each.place.own))) for each in proposed.rules]
        return pages.render("rules", proposed=proposed, offers=offered, repeats=proposals.REPEATS, grave=GRAVE_EFFECTS)

    @router.get("/allow")
    def show_rules_for_a_call(id: str) -> Response:
        """As `guardrail allow` would write them."""
        if not (row := next(log.rows(is_logged_call(), id=id), None)):
            raise StepError("That call is no longer in the log.")
        call = places().call(row)
        verdict = call.verdict()
        made = None if verdict.action == "allow" else offer(call.rules_to_allow(verdict), call.edit_to_allow)
        return pages.render("allow", row=row, call=call, offer=made, is_grave=has_grave_stop(verdict))

    @router.post("/v1/guard/rules")
    def add_rule(choice: ChosenEdit) -> str:
        if not (edit := next((each.edit for each in list(offers) if each.id == choice.id), None)):
            raise StepError("This page is out of date, so nothing is written. Reload it.")
        edit.save()
        return f"Added to {edit.file}."

    return router
