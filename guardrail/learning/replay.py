"""What a guard would make of recorded steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from guardrail.errors import StepError
from guardrail.gates.records import is_whole
from guardrail.guard import Guard
from guardrail.learning.labelled import recorded_facts
from guardrail.steps import parse_step
from guardrail.storage.conversations import Topic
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

    Conversations are followed in memory, so limits apply, and a person's answers stand. Rows that cannot be decided
    again are passed over: those of a gate that the policy lacks, and those whose content was not stored.
    """
    own_files = [guard.policy_file] if guard.policy_file else []
    rehearsal = Guard(guard.policy, model=guard.models, approver="interrupt", log=False, protect=own_files)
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
        if is_whole(row):
            verdict = rehearsal.rehearse(step, facts, remember=True)
            if logged.get("decided_by") == "person":
                rehearsal.settle(step, verdict, approved=logged.get("action") == "allow")
            yield Replayed(row, before, verdict)
        elif step.gate == "result" and before == "allow":  # a success ends a run of failures
            rehearsal.history(step.conversation).forget(Topic.FAILURES)
