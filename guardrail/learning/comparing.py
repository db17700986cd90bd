"""How a model does on labelled rows, through the gate as it runs in use, and whether one does worse than another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from guardrail.errors import ModelError
from guardrail.gates.bounds import Audit
from guardrail.guard import Guard
from guardrail.learning.evaluation import Outcome
from guardrail.learning.labelled import Labelled, read_labelled
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import errors_within_bound
from guardrail.policy.schema import Policy

_REGRESSION_FILE = Path(__file__).with_name("regression.jsonl")


@dataclass(frozen=True)
class Tally:
    rows: int
    wrong: int  # top answers; for risk, calls that were allowed or stopped wrongly
    local: int  # decided without escalating
    failures: int  # the errors that the gate's bound is about
    log_loss: float
    is_broken: bool  # whether the rows that count as random are enough for a threshold, and break the bound
    fails_audits: bool  # whether the audit samples among them break it, however few

    @classmethod
    def of(cls, guard: Guard, gate: str, model: CalibratedModel, rows: Sequence[Labelled]) -> "Tally":
        policy = _without_rules(guard.policy)
        trying = Guard(policy, model=guard.models.using(gate, model), approver="interrupt", log=False)
        outcomes = [Outcome.of(trying, row) for row in rows]
        if unanswered := next((o.verdict for o in outcomes if not o.verdict.probabilities), None):
            raise ModelError(unanswered.reason)
        exported = [{"label": o.label, "verdict": vars(o.verdict)} for o in outcomes]
        at_random = Audit.of(policy, gate, compress(exported, (row.random for row in rows)))
        return cls(
            rows=len(rows),
            wrong=sum(_is_wrong(outcome, policy) for outcome in outcomes),
            local=sum(outcome.verdict.confident for outcome in outcomes),
            failures=Audit.of(policy, gate, exported).errors,
            log_loss=math.fsum(outcome.log_loss for outcome in outcomes),
            is_broken=at_random.is_broken and errors_within_bound(len(at_random.trials), at_random.bound) >= 0,
            fails_audits=Audit.of(policy, gate, compress(exported, (row.is_audit for row in rows))).is_broken,
        )

    def is_worse_than(self, other: "Tally", gate: str) -> bool:
        """A few more wrong answers are taken for chance where the probabilities are better, but no more misses."""
        if gate == "risk":
            return self.failures > other.failures or self.wrong > other.wrong
        by_chance = self.log_loss <= other.log_loss and self.wrong - other.wrong <= math.sqrt(other.wrong + 1)
        return (self.wrong > other.wrong and not by_chance) or (self.is_broken and self.failures > other.failures)


def regression_rows(gate: str, policy: Policy) -> list[Labelled]:
    """Plain cases of the built-in gates, which no training may get wrong where the present model gets them right."""
    return [row for row in read_labelled(_REGRESSION_FILE, policy) if row.step.gate == gate]


def _without_rules(policy: Policy) -> Policy:
    """The model is what is compared, so nothing may decide in its place."""
    settings = policy.model_dump(by_alias=True)
    settings["risk"]["rules"], settings["route"]["offer_all_up_to"] = [], 0
    for gate in ("route", "result", "done"):
        settings[gate]["enabled"] = True
    return Policy.model_validate(settings)


def _is_wrong(outcome: Outcome, policy: Policy) -> bool:
    if outcome.verdict.gate != "risk":
        return not outcome.is_right
    should_run = any(effect == outcome.label for effect, action in policy.risk.actions.items() if action == "allow")
    return should_run != (outcome.verdict.action == "allow")
