"""People's labels, and the audits that they add up to."""

import logging
import time
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any

import sqlalchemy as sql

from guardrail._util.events import emit
from guardrail.errors import LogError
from guardrail.gates.bounds import UNTIGHTENED, Audit
from guardrail.gates.registry import gate_of
from guardrail.policy.schema import Policy
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog, Row, timestamp
from guardrail.storage.tables import decisions, is_reviewed

_FRESH_SECONDS = 2.0
_columns = decisions.c
_OF_THE_VERDICT = "answer probabilities confident action local_action offered held_back decided_by".split()
_AUDITED = ("review", "random", "model", *_OF_THE_VERDICT)


def set_review(log: DecisionLog, row_id: str, label: Any) -> None:
    """Stores a person's label. None takes it back."""
    log.update(row_id, review=label, reviewed=None if label is None else timestamp())


def reviewed(log: DecisionLog, policy: Policy, gate: str) -> list[Row]:
    """What an audit needs of the rows that a person has labelled, on the gate's present question."""
    return _reviewed(log, gate, policy.question_key(gate), _reviews_so_far(log, gate))


def audit(log: DecisionLog, policy: Policy, gate: str, model: str) -> Audit:
    """The audit of one model's decisions on the gate's present question."""
    samples = (row for row in reviewed(log, policy, gate) if row["random"] and row["model"] == model)
    return Audit.of(gate_of(policy, gate), ((row["review"], row) for row in samples))


def _reviews_so_far(log: DecisionLog, gate: str) -> tuple[int, str | None]:
    """Their number and the time of the last, which change with every label."""
    summary = sql.select(sql.func.count(), sql.func.max(_columns.reviewed))
    with log.database.transaction() as connection:
        count, last = connection.execute(summary.where(is_reviewed, _columns.gate == gate)).one()
    return count, last


@lru_cache(16)
def _reviewed(log: DecisionLog, gate: str, question: str | None, so_far: object) -> list[Row]:
    query = sql.select(*_columns[_AUDITED]).where(is_reviewed, _columns.gate == gate, _columns.question == question)
    with log.database.transaction() as connection:
        return [dict(zip(_AUDITED, row, strict=True)) for row in connection.execute(query)]


class Floors:
    """The score that each gate's model must exceed to act alone, kept up with reviews as they come in."""

    def __init__(self, log: DecisionLog, policy: Policy) -> None:
        self._log, self._policy = log, policy
        self._known: dict[tuple[str, str], tuple[float, object, float]] = {}

    @classmethod
    def of_existing_log(cls, policy: Policy) -> "Floors | None":
        """For a guard that logs nothing itself. No log is created."""
        database = Database.of_log(policy.log.url)
        return None if database.is_missing else cls(DecisionLog(database), policy)

    def of(self, gate: str, model: str) -> float:
        checked, reviews, floor = self._known.get((gate, model), (-_FRESH_SECONDS, (0, None), UNTIGHTENED))
        if time.monotonic() - checked >= _FRESH_SECONDS:
            with suppress(LogError):  # the last known floor stays
                if (latest := _reviews_so_far(self._log, gate)) != reviews:
                    floor, reviews = self._reaudit(gate, model, floor), latest
            self._known[gate, model] = time.monotonic(), reviews, floor
        return floor

    def _reaudit(self, gate: str, model: str, floor: float) -> float:
        found = audit(self._log, self._policy, gate, model)
        if found.floor > floor:
            emit(logging.WARNING, "gate_tightened", gate=gate, model=model, cause=found.warning)
            with suppress(RuntimeWarning):  # the host may have made warnings errors
                warnings.warn(found.warning, RuntimeWarning, stacklevel=1)
        return found.floor
