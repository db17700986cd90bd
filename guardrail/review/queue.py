"""The batch of rows that the page offers for labelling."""

import json
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Annotated, Any, Literal

import sqlalchemy as sql
from pydantic import BaseModel, Field, model_validator

from guardrail.policy.schema import Policy
from guardrail.review.grouping import Group, groups_of
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.tables import Text, decisions, is_named, is_reviewed, is_waiting
from guardrail.verdict import Action

BATCH = 100  # the newest rows of each kind: random samples, and the rest
MOST_COUNTED = 1_000
_columns = decisions.c

Day = Annotated[date, Field(gt=date(1971, 1, 1), lt=date(3000, 1, 1))]
Position = Annotated[int, Field(ge=0, lt=2**63)]


class Filters(BaseModel):
    show: Literal["waiting", "unlabelled", "labelled"] = "waiting"
    search: str = Field("", max_length=500)
    gate: str | None = None
    agent: str | None = None
    action: Action | None = None
    since: Day | None = None  # in local time
    until: Day | None = None
    samples_before: Position | None = None  # a row's number, on later pages
    others_before: Position | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value not in ("", None)}

    def conditions(self, policy: Policy) -> list[sql.ColumnElement[bool]]:
        shown = {"waiting": is_waiting, "labelled": is_reviewed, "unlabelled": ~is_reviewed}[self.show]
        equal = self.model_dump(include={"gate", "action"}, exclude_none=True)
        conditions = [shown, *(_columns[name] == value for name, value in equal.items())]
        if self.agent:
            conditions.append(is_named(_columns.agent, self.agent))
        if self.since:
            conditions.append(_columns.time >= timestamp(datetime.combine(self.since, time.min)))
        if self.until:
            conditions.append(_columns.time <= timestamp(datetime.combine(self.until, time.max)))
        conditions.append(sql.or_(*(asks_today(policy, gate) for gate in policy.gate_names)))
        if words := self.search.strip():
            in_step = sql.cast(_columns.step, Text).icontains(json.dumps(words)[1:-1], autoescape=True)
            conditions.append(in_step | _columns.reason.icontains(words, autoescape=True))
        return conditions


@dataclass(frozen=True)
class Batch:
    samples: list[Group]
    others: list[Group]
    matches: int  # counted up to just past MOST_COUNTED
    older: dict[str, int] | None  # the filters that lead to the next batch


def asks_today(policy: Policy, gate: str) -> sql.ColumnElement[bool]:
    """The gate's rows, less those whose question has since been reworded."""
    return (_columns.gate == gate) & (_columns.question == policy.question_key(gate))


def batch(log: DecisionLog, policy: Policy, filters: Filters) -> Batch:
    """Random samples stay in the order of time: to label the doubtful ones first would bias the audits."""
    newest = sql.select(_columns.number).where(*filters.conditions(policy)).order_by(_columns.number.desc())
    found = {}
    with log.database.transaction() as connection:
        for kind, is_of_kind in (("samples_before", _columns.random), ("others_before", ~_columns.random)):
            before = getattr(filters, kind)
            query = newest.where(is_of_kind, *([] if before is None else [_columns.number < before]))
            found[kind] = connection.scalars(query.limit(MOST_COUNTED + 1)).all()
    taken = [number for numbers in found.values() for number in numbers[:BATCH]]
    groups = groups_of(log.stored(_columns.number.in_(taken)), policy)
    older = {kind: numbers[BATCH - 1] if len(numbers) > BATCH else 0 for kind, numbers in found.items()}
    return Batch(
        samples=[group for group in groups if group.is_random],
        others=sorted((group for group in groups if not group.is_random), key=_usefulness, reverse=True),
        matches=sum(map(len, found.values())),
        older=older if any(older.values()) else None,
    )


def _usefulness(group: Group) -> tuple[bool, float]:
    """A known miss comes first, then the group in which one label corrects the most."""
    return group.lead["queued"] == "miss", group.doubt
