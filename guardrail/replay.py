"""What a guard would make of recorded steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from guardrail.errors import StepError
from guardrail.guard import Guard
from guardrail.labelled import recorded_facts
from guardrail.steps import parse_step
from guardrail.storage.records import is_whole
from guardrail.verdict import Verdict


@dataclass(frozen=True)
class Replayed:
    row: dict[str, Any]
    before: str  # what the rules and the model did then; a step that was never guarded counts as allowed
    verdict: Verdict

    @property
    def changed(self) -> bool:
        return self.verdict.action != self.before


def replay(guard: Guard, rows: Iterable[dict[str, Any]]) -> Iterator[Replayed]:
    """Rows are in the form of an export, oldest first. Nobody is asked, and nothing reaches the log.

    Conversations are followed in memory, so limits apply. Rows that cannot be decided again are passed over: those of
    a gate that the policy lacks, and those whose content was not stored.
    """
    rehearsal = Guard(guard.policy, model=guard.models, approver="interrupt", log=False)
    tasks: dict[str | None, str | None] = {}
    for row in rows:
        if row.get("gate") not in guard.policy.gate_names or not is_whole(row):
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
        verdict = rehearsal.rehearse(step, facts, remember=True)
        yield Replayed(row, logged.get("local_action") or logged.get("action") or "allow", verdict)
