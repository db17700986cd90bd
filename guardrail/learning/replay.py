"""What a guard would make of recorded steps."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from guardrail.calls.privacy import WITHHELD_START
from guardrail.errors import StepError
from guardrail.gates.records import is_whole
from guardrail.guard import Guard
from guardrail.learning.labelled import recorded_facts
from guardrail.redact import REDACTED
from guardrail.steps import parse_step
from guardrail.verdict import Verdict

_STRICTNESS = {"ask": 1, "deny": 2}


@dataclass(frozen=True)
class Replayed:
    row: dict[str, Any]
    before: str  # what the rules and the model did then; a step that was never guarded counts as allowed
    verdict: Verdict

    @property
    def changed(self) -> bool:
        return self.verdict.action != self.before


def replay(guard: Guard, rows: Iterable[dict[str, Any]]) -> Iterator[Replayed]:
    """Decides the rows of an export again, oldest first. Nobody is asked, and nothing reaches the log.

    Conversations are followed in memory at the rows' own times, so limits and budgets apply and a person's answers
    stand. A row is skipped if the policy lacks its gate or its content was not stored. So is a stop that would be eased
    although it has redacted values, since any two such values look equal.
    """
    own_files = [guard.policy_file] if guard.policy_file else []
    rehearsal = Guard(guard.policy, model=guard.models, approver="interrupt", log=False, protect=own_files)
    rehearsal.floors = guard.floors
    tasks: dict[str | None, str | None] = {}
    for row in rows:
        if row.get("gate") not in guard.policy.gate_names:
            continue
        try:
            step = parse_step(row)
            facts = recorded_facts(step, row)
        except StepError:
            continue
        if step.conversation and (task := row.get("task")) and tasks.setdefault(step.conversation, task) != task:
            tasks[step.conversation] = task
            rehearsal.new_turn(step.conversation)
        logged = row["verdict"] if isinstance(row.get("verdict"), dict) else {}
        before = logged.get("local_action") or logged.get("action") or "allow"
        if isinstance(logged.get("time"), str):
            with suppress(ValueError):
                rehearsal.ledger.stopped_at = datetime.fromisoformat(logged["time"]).timestamp()
        if is_whole(row):
            verdict = rehearsal.rehearse(step, facts, remember=True)
            if logged.get("decided_by") == "person":
                rehearsal.settle(step, verdict, approved=logged.get("action") == "allow")
            if _STRICTNESS.get(verdict.action, 0) >= _STRICTNESS.get(before, 0) or not _is_redacted(row):
                yield Replayed(row, before, verdict)
        else:
            then: dict[str, Any] = {
                "answer": logged.get("answer"),
                "confident": bool(logged.get("confident")),
                "action": before,
            }
            rehearsal.gates[step.gate].replay_unstored(rehearsal.open(step), Verdict.model_construct(**then))


def _is_redacted(row: dict[str, Any]) -> bool:
    step = str([value for name, value in row.items() if name != "verdict"])
    return REDACTED in step or WITHHELD_START in step
