"""The batch of rows that the page offers for labelling."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice
from typing import Annotated, Any, Literal

import sqlalchemy as sql
from pydantic import BaseModel, Field, model_validator

from guardrail.policy.schema import Policy
from guardrail.review.grouping import Group, groups_of
from guardrail.review.search import search
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.tables import Section, decisions, is_named, is_reviewed, is_waiting, section
from guardrail.verdict import Action

BATCH, LATER_BATCH = 100, 50  # the newest rows of the first section, and of each later one; grouping them takes time
MOST_IN_GROUP = 2 * BATCH  # rows that are kept in view can join those of the batch
MOST_COUNTED, MOST_FOUND = 5_000, 500  # of each section, without and with a search
_columns = decisions.c

Condition = sql.ColumnElement[bool]
Day = Annotated[date, Field(gt=date(1971, 1, 1), lt=date(3000, 1, 1))]
Position = Annotated[int, Field(ge=0, lt=2**63)]
RowId = Annotated[str, Field(max_length=100)]


class Filters(BaseModel):
    show: Literal["waiting", "unlabelled", "labelled"] = "waiting"
    search: str = Field("", max_length=500)
    gate: str | None = None
    agent: str | None = None
    action: Action | None = None
    since: Day | None = None  # in local time
    until: Day | None = None
    before: list[Position] = Field([], max_length=len(Section))  # on an older page: a row's number for each section
    keep: list[RowId] = Field([], max_length=MOST_IN_GROUP)  # rows to keep in view, however old they are

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value not in ("", None)}

    @property
    def chosen(self) -> dict[str, Any]:
        """The filters that the person has set."""
        return self.model_dump(exclude_defaults=True, exclude={"before", "keep"})

    def conditions(self) -> list[Condition]:
        """All but the search."""
        shown = {"waiting": is_waiting, "labelled": is_reviewed, "unlabelled": ~is_reviewed}[self.show]
        conditions: list[Condition] = [shown]
        if self.gate:
            conditions.append(_columns.gate == self.gate)
        if self.action == "ask":  # a person's answer replaces the action
            conditions.append((_columns.action == "ask") | (_columns.decided_by == "person"))
        elif self.action:
            conditions.append(_columns.action == self.action)
        if self.agent:
            conditions.append(is_named(_columns.agent, self.agent))
        if self.since:
            conditions.append(_columns.time >= timestamp(datetime.combine(self.since, time.min)))
        if self.until:
            conditions.append(_columns.time <= timestamp(datetime.combine(self.until, time.max)))
        return conditions


@dataclass(frozen=True)
class Listing:
    """What one page shows of a section. Only waiting rows have sections."""

    section: Section | None
    groups: list[Group]
    count: int  # of its rows on all pages
    is_capped: bool  # whether it has more rows than were counted
    older: int  # the next page starts before this row; 0 if there are no more


@dataclass(frozen=True)
class Batch:
    listings: list[Listing]
    is_newest: bool
    outdated: dict[str, int]  # by gate, the waiting rows whose question the policy no longer asks

    @property
    def groups(self) -> list[Group]:
        return [group for listing in self.listings for group in listing.groups]


def asks_today(policy: Policy, gate: str) -> Condition:
    """The gate's rows, less those whose question has since been reworded."""
    return (_columns.gate == gate) & (_columns.question == policy.question_key(gate))


def batch(log: DecisionLog, policy: Policy, filters: Filters) -> Batch:
    """Each section gets its own share of the page, so that a busy one cannot bury the others."""
    sections: Sequence[Section | None] = list(Section) if filters.show == "waiting" else [None]
    starts = dict(zip(sections, filters.before, strict=False))
    listings = [_listing(log, policy, filters, each, starts.get(each)) for each in sections]
    if starts and not any(listing.groups for listing in listings):  # this older page is finished
        return batch(log, policy, filters.model_copy(update={"before": []}))
    return Batch(listings, not starts, _outdated(log, policy) if filters.show == "waiting" else {})


def is_empty(log: DecisionLog) -> bool:
    with log.database.transaction() as connection:
        return connection.scalar(sql.select(sql.func.max(_columns.number))) is None


def _listing(log: DecisionLog, policy: Policy, filters: Filters, part: Section | None, start: int | None) -> Listing:
    is_current = sql.or_(*(asks_today(policy, gate) for gate in policy.gate_names))
    conditions = [*filters.conditions(), is_current, *([] if part is None else [section == int(part)])]
    size = BATCH if part in (None, Section.INTERRUPTIONS) else LATER_BATCH
    most = MOST_FOUND if filters.search.strip() else MOST_COUNTED
    counted = numbers = _newest(log, conditions, filters.search, most + 1)
    if start is not None:
        numbers = _newest(log, [*conditions, _columns.number < start], filters.search, size + 1)
    rows = log.stored(_columns.number.in_(numbers[:size]))
    if kept := set(filters.keep) - {row["id"] for row in rows}:
        rows += log.stored(_columns.id.in_(kept), *conditions)[:BATCH]
    groups = groups_of(rows, policy)
    if part not in (None, Section.SAMPLES):  # to label the doubtful samples first would bias the audits
        groups.sort(key=_interruptions if part is Section.INTERRUPTIONS else _usefulness, reverse=True)
    older = numbers[size - 1] if len(numbers) > size else 0
    return Listing(part, groups, min(len(counted), most), len(counted) > most, older)


def _newest(log: DecisionLog, conditions: list[Condition], text: str, most: int) -> Sequence[int]:
    if text.strip():
        return list(islice(search(log, text, conditions), most))
    with log.database.transaction() as connection:
        numbers = sql.select(_columns.number).where(*conditions).order_by(_columns.number.desc())
        return connection.scalars(numbers.limit(most)).all()


def _outdated(log: DecisionLog, policy: Policy) -> dict[str, int]:
    """Only a policy's own gates can go or be reworded, and only their rows have a `question`."""
    asked, found = (_columns.gate, _columns.question), Counter[str]()
    counts = sql.select(*asked, sql.func.count()).where(is_waiting, _columns.question.is_not(None)).group_by(*asked)
    with log.database.transaction() as connection:
        for gate, question, count in connection.execute(counts):
            if question != policy.question_key(gate):
                found[gate] += count
    return found


def _interruptions(group: Group) -> tuple[int, float]:
    return len(group.rows), group.doubt


def _usefulness(group: Group) -> tuple[bool, float]:
    """A known miss comes first, then the group in which one label corrects the most."""
    return group.lead["queued"] == "miss", group.doubt
