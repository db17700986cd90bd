"""How a model does on labelled rows, through the gate as it runs in use, and whether one does worse than another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from guardrail.errors import ModelError
from guardrail.gates import Gate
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
    wrong: int  # as the gate counts them
    local: int  # decided without escalating
    failures: int  # the errors that the gate's bound is about
    log_loss: float
    is_broken: bool  # whether the rows that count as random are enough for a threshold, and break the bound
    fails_audits: bool  # whether the audit samples among them break it, however few

    @classmethod
    def of(cls, guard: Guard, gate: Gate[Any], model: CalibratedModel, rows: Sequence[Labelled]) -> "Tally":
        trying = Guard(_model_only(gate), model=guard.models.using(gate.name, model), approver="interrupt", log=False)
        outcomes = [Outcome.of(trying, row) for row in rows]
        if unanswered := next((o.verdict for o in outcomes if not o.verdict.probabilities), None):
            raise ModelError(unanswered.reason)
        exported = [(o.label, vars(o.verdict)) for o in outcomes]
        at_random = Audit.of(gate, compress(exported, (row.random for row in rows)))
        return cls(
            rows=len(rows),
            wrong=sum(gate.is_wrong(outcome.label, outcome.verdict) for outcome in outcomes),
            local=sum(outcome.verdict.confident for outcome in outcomes),
            failures=Audit.of(gate, exported).errors,
            log_loss=math.fsum(outcome.log_loss for outcome in outcomes),
            is_broken=at_random.is_broken and errors_within_bound(len(at_random.trials), at_random.bound) >= 0,
            fails_audits=Audit.of(gate, compress(exported, (row.is_audit for row in rows))).is_broken,
        )

    def is_worse_than(self, other: "Tally", gate: Gate[Any]) -> bool:
        """Whether this model does worse than the other.

        Unless the gate is strict, a few more wrong answers are put down to chance if the probabilities are better.
        """
        if gate.is_strict:
            return self.failures > other.failures or self.wrong > other.wrong
        by_chance = self.log_loss <= other.log_loss and self.wrong - other.wrong <= math.sqrt(other.wrong + 1)
        return (self.wrong > other.wrong and not by_chance) or (self.is_broken and self.failures > other.failures)


def regression_rows(gate: str, policy: Policy) -> list[Labelled]:
    """Plain cases of the built-in gates, which no training may get wrong where the present model gets them right."""
    return [row for row in read_labelled(_REGRESSION_FILE, policy) if row.step.gate == gate]


def _model_only(gate: Gate[Any]) -> Policy:
    """Returns the policy with the settings under which the model decides every step, so that models can be compared."""
    settings = gate.policy.model_dump(by_alias=True)
    if gate.model_only:
        settings[gate.name] |= gate.model_only
    return Policy.model_validate(settings)
