"""Which calls may have been running at some time. The log tells, so all the workers that share it agree."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sql

from guardrail._util.hashing import fingerprint
from guardrail.gates.registry import gate_type, gates_at
from guardrail.steps import Step
from guardrail.storage.approvals import State
from guardrail.storage.log import DecisionLog, Row, timestamp
from guardrail.storage.tables import approvals, decisions
from guardrail.verdict import Verdict

_LONGEST_CALL = 600  # seconds for which a call whose result is not reported counts as running
_MOST_KEPT = 2000


class _Event(NamedTuple):
    time: float
    step: Row
    may_have_run: bool
    answer: str | None


class Running:
    def __init__(self, log: DecisionLog | None) -> None:
        self._log = log
        self._kept: deque[tuple[float, Row | None, Verdict]] = deque(maxlen=_MOST_KEPT)

    def note(self, verdict: Verdict, step: Step | None = None) -> None:
        """For a guard without a log. A later verdict on the same step comes without the step."""
        if gate_type(verdict.gate).moment:
            self._kept.append((time.time(), vars(step) | {"result": None} if step else None, verdict))

    def between(self, start: float, end: float) -> list[Row]:
        """The steps of the calls that had begun by `end`, and had not returned by `start`. Raises LogError."""
        since, calls = start - _LONGEST_CALL, dict[str, Row]()
        for event in self._logged(self._log, since, end) if self._log else self._noted(since, end):
            step, gate = event.step, gate_type(event.step["gate"])
            which = step.get("call_id") or [step.get("tool"), step.get("arguments")]
            key = fingerprint([step.get("conversation"), which])
            if gate.moment == "tool_call" and event.may_have_run and gate.may_act(event.answer):
                calls[key] = step
            elif gate.moment == "tool_result" and event.time < start:
                calls.pop(key, None)
        return list(calls.values())

    def _noted(self, since: float, end: float) -> Iterator[_Event]:
        steps: dict[str | None, Row] = {}
        for moment, step, verdict in list(self._kept):
            if (known := steps.setdefault(verdict.id, step or {})) and since <= moment <= end:
                yield _Event(moment, known, not verdict.stops, verdict.answer)

    def _logged(self, log: DecisionLog, since: float, end: float) -> Iterator[_Event]:
        row, ask = decisions.c, approvals.c
        first, last = (timestamp(datetime.fromtimestamp(moment, UTC)) for moment in (since, end))
        gates = gates_at("tool_call", "tool_result")
        by_index = row.confident.in_([True, False]), row.gate.in_(gates), row.time.between(first, last)
        resumed = sql.select(ask.id).where(ask.state == State.USED, ask.expires.between(since, end))
        numbers: Any = sql.union(*(sql.select(row.number).where(*each) for each in (by_index, [row.id.in_(resumed)])))
        for step in log.rows(row.number.in_(numbers)):
            verdict = step["verdict"]
            moment = datetime.fromisoformat(verdict["time"]).timestamp()
            yield _Event(moment, step, verdict["ran"] is not False, verdict["answer"])
