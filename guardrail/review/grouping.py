"""Which logged steps are so alike that one label fits them all."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from guardrail._util.hashing import fingerprint
from guardrail.calls.facts import Facts
from guardrail.calls.privacy import WITHHELD_START
from guardrail.gates.registry import gate_of
from guardrail.learning.labelled import recorded_facts
from guardrail.policy.schema import Policy
from guardrail.steps import RiskStep
from guardrail.storage.log import Row

INCIDENTAL = ("gate", "agent", "conversation", "call_id")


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
    return WITHHELD_START in str(step) or "result_hash" in step


def _substance(row: Row, policy: Policy) -> Any:
    """All of a step that may bear on its label."""
    step = {name: value for name, value in row["step"].items() if name not in INCIDENTAL}
    if is_withheld(step) or row["gate"] not in policy.gate_names:
        return row["id"]
    return gate_of(policy, row["gate"]).gist(step, row["facts"]), row["catalogue"]
