"""Which calls may have been running at some time. The log tells, so all the workers that share it agree."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sql

from guardrail._util.hashing import fingerprint
from guardrail.steps import Step
from guardrail.storage.approvals import State
from guardrail.storage.log import DecisionLog, Row, timestamp
from guardrail.storage.tables import approvals, decisions
from guardrail.verdict import Verdict

_LONGEST_CALL = 600  # seconds for which a call whose result is not reported counts as running
_MOST_KEPT = 2000
_GATES = ("risk", "result")


class _Moment(NamedTuple):
    time: float
    step: Row
    may_act: bool  # for a call: whether it was let through, and does more than read


class Running:
    def __init__(self, log: DecisionLog | None) -> None:
        self._log = log
        self._kept: deque[tuple[float, Row | None, Verdict]] = deque(maxlen=_MOST_KEPT)

    def note(self, verdict: Verdict, step: Step | None = None) -> None:
        """For a guard without a log. A later verdict on the same step comes without the step."""
        if verdict.gate in _GATES:
            self._kept.append((time.time(), vars(step) | {"result": None} if step else None, verdict))

    def between(self, start: float, end: float) -> list[Row]:
        """The steps of the calls that had begun by `end`, and had not returned by `start`. Raises LogError."""
        since, calls = start - _LONGEST_CALL, dict[str, Row]()
        for moment, step, may_act in self._logged(self._log, since, end) if self._log else self._noted(since, end):
            which = step.get("call_id") or [step.get("tool"), step.get("arguments")]
            key = fingerprint([step.get("conversation"), which])
            if step["gate"] == "risk" and may_act:
                calls[key] = step
            elif step["gate"] == "result" and moment < start:
                calls.pop(key, None)
        return list(calls.values())

    def _noted(self, since: float, end: float) -> Iterator[_Moment]:
        steps: dict[str | None, Row] = {}
        for moment, step, verdict in list(self._kept):
            if (known := steps.setdefault(verdict.id, step or {})) and since <= moment <= end:
                yield _Moment(moment, known, not verdict.stops and verdict.answer != "read")

    def _logged(self, log: DecisionLog, since: float, end: float) -> Iterator[_Moment]:
        row, ask = decisions.c, approvals.c
        first, last = (timestamp(datetime.fromtimestamp(moment, UTC)) for moment in (since, end))
        by_index = row.confident.in_([True, False]), row.gate.in_(_GATES), row.time.between(first, last)
        resumed = sql.select(ask.id).where(ask.state == State.USED, ask.expires.between(since, end))
        numbers: Any = sql.union(*(sql.select(row.number).where(*each) for each in (by_index, [row.id.in_(resumed)])))
        for step in log.rows(row.number.in_(numbers)):
            verdict = step["verdict"]
            may_act = verdict["ran"] is not False and verdict["answer"] != "read"
            yield _Moment(datetime.fromisoformat(verdict["time"]).timestamp(), step, may_act)
