"""A session for a host that reports each moment as an event of its own, perhaps to a process that has just started."""

import time
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.decider import Decider
from guardrail.errors import GuardrailError, LogError
from guardrail.escalation.person import Answer
from guardrail.gates.registry import is_logged_call
from guardrail.gates.risk.memory import call_key
from guardrail.session import Admission, Advice, Call, Session
from guardrail.steps import RiskStep
from guardrail.storage.approvals import Approval, State
from guardrail.storage.conversations import Topic
from guardrail.storage.retention import delete_conversation
from guardrail.verdict import Cause

_CODE = "code:"  # starts the key of an ask that the user answers in their own terminal
_CODE_SECONDS = 3600  # for the user to answer it, and then for the agent to repeat the call


def first_folder(guard: Decider, conversation: str | None, folder: str) -> str:
    """The folder in which the conversation began."""
    return guard.history(conversation, folder).folder or folder


class EventSession(Session):
    """Events do not repeat the user's message, so it is kept, redacted, with the conversation.

    A host that `can_ask` prompts by itself, and reports only a yes, by running the call. In any other, an ask is
    refused with a code, by which the user can allow one repeat of the call.
    """

    def __init__(self, guard: Decider, *, can_ask: bool, **options: Any) -> None:
        self._history, self._can_ask = guard.history(options.get("conversation")), can_ask
        task = self._history.get(Topic.TASK, "text") or ""
        super().__init__(guard, task=task, patience=None if can_ask else _CODE_SECONDS, **options)

    @property
    def fault(self) -> LogError | None:
        return self._history.fault

    @property
    def remembers(self) -> bool:
        return self.conversation is not None and not self.fault

    @property
    def is_closed(self) -> bool:
        return bool(self._history.get(Topic.START, "closed"))

    def close(self) -> None:
        """Marks the conversation as one that must not go on."""
        self._history.set(Topic.START, "closed", True)

    def take_request(self, task: str) -> Advice:
        self._history.set(Topic.TASK, "text", self.guard.redact(task))
        self.task = self.users_task = task
        return self.review_request()

    def admit(self, call: Call) -> Admission:
        admission = self._undecided(call)
        admission = admission.decide() if self._can_ask or not admission.steps else self._admit_by_code(admission)
        if admission.verdict.stops:  # the agent may now stop without being sent back
            self._history.set(Topic.REFUSED, self._key_of(call), False)
        return admission

    def code_for(self, admission: Admission) -> str | None:
        return str(admission.key).removeprefix(_CODE) if admission.waits and not self._can_ask else None

    def has_run(self, call: Call, admission: Admission | None) -> None:
        """`admission` is the call's, if this process still has it."""
        if admission and not admission.verdict.stops:
            admission.record_run()
        elif self._can_ask and (held := self.guard.asks.with_key(self._key_of(call))):
            asked = self.guard.recorder.row(held[-1].id) or {}  # the call may have changed the host's folder
            steps = self._undecided(replace(call, fields={**call.fields, "cwd": asked.get("cwd")})).steps
            for step, record in ((step, r) for step in steps for r in held if r.verdict.gate == step.gate):
                self.guard.asks.has_run(self.guard.open(step), record)
        self._history.forget(Topic.REFUSED, self._key_of(call))

    def came_too_late(self, admission: Admission, reason: str) -> None:
        """The host has held the call back without this verdict, and the log must say so."""
        admission.withdraw()
        admission.record_run(ran=False)
        verdict = admission.verdicts[-1]
        changes = {"action": "ask", "decided_by": "fallback", "cause": Cause.FAULT, "confident": False}
        self.guard.recorder.note(verdict, reason=f"{reason} {verdict.reason}", **changes)

    def _key_of(self, call: Call) -> str:
        """Some hosts give calls no id."""
        return self._key(call.id or fingerprint([call.tool, call.arguments]))

    def _undecided(self, call: Call) -> Admission:
        return replace(super()._undecided(call), key=self._key_of(call))

    def _admit_by_code(self, admission: Admission) -> Admission:
        step = cast(RiskStep, admission.steps[-1])
        admission = replace(admission, key=(key := _CODE + fingerprint([call_key(step), step.cwd])))
        earlier = self.guard.asks.with_key(key)
        approved = [record for record in earlier if record.state is State.APPROVED and record.expires > time.time()]
        admission = admission.replacing(approved[0], Answer(approved=True)) if approved else admission.decide()
        if earlier:
            self.guard.asks.withdraw(
                *(record.id for record in earlier if approved or record.state is not State.APPROVED)
            )
        return admission


def calls_by_code(guard: Decider) -> dict[str, str]:
    """The calls that wait for the user's terminal, each less its secrets, oldest first."""
    keys = dict.fromkeys(key for record in guard.asks.waiting() if (key := record.key) and key.startswith(_CODE))
    return {key.removeprefix(_CODE): _describe(guard, guard.asks.with_key(key)) for key in keys}


def allow_by_code(guard: Decider, code: str, by: str | None = None) -> str:
    """Returns the call's description."""
    held, yes = guard.asks.with_key(_CODE + code), Answer(approved=True, by=by)
    if not [record for record in held if guard.asks.approve(record, yes, _CODE_SECONDS)]:
        raise GuardrailError(f"No call has the code {code!r}. `guardrail hook allow` lists those of the last hour.")
    return _describe(guard, held)


def forget_calls(guard: Decider, text: str, since: datetime) -> None:
    """Deletes the conversations in which a call since then holds this text."""
    if log := guard.log:
        rows = log.rows(is_logged_call(), since=since)
        calls = (row for row in rows if text in as_text(row.get("arguments")))
        for conversation in filter(None, {row.get("conversation") for row in calls}):
            delete_conversation(log.database, conversation)


def _describe(guard: Decider, held: list[Approval]) -> str:
    row = guard.recorder.row(held[-1].id) or {}
    return f"{row.get('tool')} {as_text(row.get('arguments'))} in {row.get('cwd')}"
