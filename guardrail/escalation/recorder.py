"""Writing verdicts to the log, and what becomes of one that cannot be written."""

import logging
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from guardrail._util.events import emit, is_heard
from guardrail.errors import LogError
from guardrail.escalation.running import Running
from guardrail.gates import Case, Gate
from guardrail.gates.records import columns_for
from guardrail.policy.schema import Policy
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.retention import Retention
from guardrail.storage.tables import schema
from guardrail.verdict import Cause, Verdict


class Recorder:
    def __init__(
        self, log: DecisionLog | None, policy: Policy, gates: Mapping[str, Gate[Any]], running: Running | None = None
    ) -> None:
        """Without a log, `running` is told of the verdicts."""
        self._log, self._policy, self._gates, self._running = log, policy, gates, None if log else running
        self._retention = Retention(log.database, policy.log.keep_days) if log else None

    def add(self, case: Case[Any], verdict: Verdict, **columns: Any) -> Verdict:
        """Adds a row. Returns the verdict to act on, with its reason redacted."""
        policy = self._policy
        columns |= columns_for(case, verdict, policy.audit)
        verdict = verdict.but(reason=columns.pop("reason"))
        if self._running:
            self._running.note(verdict, case.step)
        if not (self._log and self._retention):
            return verdict
        columns |= {"policy": policy.identity, "model": case.model, "question": policy.question_key(verdict.gate)}
        try:
            if case.history.fault:  # its refusals and limits may not have been seen
                raise case.history.fault
            self._log.add(self._log.row(case.step, verdict, **columns))
            self._retention.run_if_due()
        except LogError as error:
            verdict = self._unlogged(verdict, error)
            self._log.add_later(self._log.row(case.step, verdict, **columns))
        return verdict

    def revise(self, verdict: Verdict) -> Verdict:
        """Puts a later verdict on a step into its row. Returns the verdict to act on."""
        if self._running:
            self._running.note(verdict)
        try:
            if self._log:
                changes = verdict.model_dump(include={"action", "decided_by", "cause", "reason"})
                self._log.update(verdict.id, ran=False if verdict.stops else None, **changes)
        except LogError as error:
            return self._unlogged(verdict, error)
        return verdict

    def note(self, verdict: Verdict, **columns: Any) -> None:
        if self._log:
            with suppress(LogError):  # the next decision reports it
                self._log.update(verdict.id, **columns)

    def row(self, verdict_id: str) -> Row | None:
        """The redacted step, with its `verdict`. Raises LogError."""
        return next(self._log.rows(id=verdict_id), None) if self._log else None

    def verdict(self, verdict_id: str) -> Verdict | None:
        """Raises LogError."""
        row = self.row(verdict_id)
        known = {name: value for name, value in row["verdict"].items() if value is not None} if row else {}
        return Verdict.model_validate({**known, "gate": row["gate"]}) if row else None

    def check(self) -> Path | None:
        """Opens the log, and returns its file if it has one. Raises LogError if it cannot be used."""
        if not self._log:
            return None
        with self._log.database.transaction() as connection:
            connection.execute(schema.select())
        return self._log.database.file

    def flush(self) -> None:
        """Writes the rows that could not be written earlier, if it can."""
        if self._log:
            self._log.flush()

    def _unlogged(self, verdict: Verdict, error: LogError) -> Verdict:
        """Of the calls that cannot be logged, only confident harmless ones run."""
        emit(logging.WARNING, "log_failed", cause=str(error))
        if verdict.enforced and (gate := self._gates.get(verdict.gate)) and gate.needs_the_log(verdict):
            return refused_for(error, verdict)
        with suppress(RuntimeWarning):  # the host may have made warnings errors
            warnings.warn(f"{error}. Decisions are not being logged.", RuntimeWarning, stacklevel=3)
        return verdict


def refused_for(error: LogError, verdict: Verdict) -> Verdict:
    reason = f"{error}. Calls like this one are refused until the log works. {verdict.reason}"
    return verdict.but(action="deny", decided_by="fallback", cause=Cause.FAULT, reason=reason)


def redacted(case: Case[Any], verdict: Verdict) -> Verdict:
    return verdict.but(reason=columns_for(case, verdict, audit=0)["reason"])


def announce(verdict: Verdict, case: Case[Any] | None = None) -> Verdict:
    """Emits the event for a decision."""
    if is_heard(logging.INFO):
        names = ("agent", "conversation", "call_id")
        where = {name: case and case.redact.identifier(getattr(case.step, name)) for name in names}
        emit(logging.INFO, "decision", **where, **verdict.model_dump(exclude={"probabilities", "call"}))
    return verdict
