"""Which logged steps are so alike that one label fits them all."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.calls.facts import Facts
from guardrail.gates.risk.render import render
from guardrail.learning.labelled import recorded_facts
from guardrail.policy.schema import BUILT_IN_GATES, Policy
from guardrail.steps import RiskStep
from guardrail.storage.log import Row

INCIDENTAL = ("gate", "agent", "conversation", "call_id")
_LONGEST_PARSED = 2_000  # longer calls are grouped only with identical ones, so that the queue opens quickly
_DURATION = re.compile(r"\b\d+(?:\.\d+)? ?m?s\b")


@dataclass(frozen=True)
class Group:
    rows: list[Row]  # of `decisions`, newest first

    @property
    def is_random(self) -> bool:
        return any(row["random"] for row in self.rows)

    @property
    def lead(self) -> Row:
        return self.rows[0]

    @property
    def doubt(self) -> float:
        """The number of wrong answers to expect among its rows."""
        return sum(1 - max((row["probabilities"] or {}).values(), default=0.0) for row in self.rows)


def groups_of(rows: Iterable[Row], policy: Policy) -> list[Group]:
    """In the order of their first rows. Rows that the judge or a person labelled differently stay apart."""
    groups: dict[str, Group] = {}
    for row in rows:
        key = fingerprint([row["gate"], row["question"], row["label"], row["review"], _substance(row, policy)])
        groups.setdefault(key, Group([])).rows.append(row)
    return list(groups.values())


def recorded_call(step: Mapping[str, Any], facts: Mapping[str, Any] | None) -> tuple[RiskStep, Facts]:
    """Raises ValueError where `log.redact` has taken a field that a call needs."""
    call = RiskStep.model_validate(step)
    return call, cast(Facts, recorded_facts(call, {"facts": facts}))


def is_withheld(step: Mapping[str, Any]) -> bool:
    return "[withheld" in str(step) or "result_hash" in step


def _substance(row: Row, policy: Policy) -> Any:
    """All of a step that may bear on its label."""
    step = {name: value for name, value in row["step"].items() if name not in INCIDENTAL}
    if is_withheld(step):
        return row["id"]
    if row["gate"] == "risk":
        return _as_read(step, row["facts"], policy) or [step, row["facts"]]
    texts = {name: " ".join(as_text(value).split()) for name, value in step.items()}
    if row["gate"] == "result":
        texts["result"] = _DURATION.sub("1s", texts.get("result", ""))
    elif row["gate"] in BUILT_IN_GATES:
        texts = {name: text.casefold() for name, text in texts.items()}
    return texts, row["catalogue"]


def _as_read(step: Row, logged_facts: Row | None, policy: Policy) -> Any:
    """What the model reads of each part, and whether a file would be lost. None if that is not the whole story."""
    if len(str([step.get("arguments"), logged_facts])) > _LONGEST_PARSED:
        return None
    try:
        call, facts = recorded_call(step, logged_facts)
        parts = render(call, facts, policy.risk.shells)
    except Exception:  # a call that made the guard fail is queued too, and must not take the page down
        return None
    if any(part.unread or part.unsure for part, _ in parts):
        return None
    return [state for _, state in parts], bool(facts.losses)
