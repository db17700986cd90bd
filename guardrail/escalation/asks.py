"""Stores and resolves asks, whatever puts them to a person: a callable, the inbox, a paused run, a hook or a client.

An ask is bound to its step and expires. A yes is used once, and yields to whatever the policy denies by then.
"""

import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from guardrail._util.hashing import fingerprint
from guardrail.errors import LogError
from guardrail.escalation.cascade import Amend, decide_locally, prepare, unchanged
from guardrail.escalation.person import DO_NOT_RETRY, Answer
from guardrail.escalation.recorder import Recorder, announce, redacted, refused_for
from guardrail.gates import Case, Gate
from guardrail.policy.schema import Policy
from guardrail.redact import Redactor
from guardrail.steps import Step
from guardrail.storage.approvals import OPEN, Approval, Approvals, State
from guardrail.storage.conversations import History, Topic
from guardrail.storage.database import Database
from guardrail.verdict import Cause, Verdict

# A resumed host may give these otherwise, or not at all. The policy is checked against their new values.
_NOT_BINDING = {"agent", "description", "task", "earlier_task", "context", "workspace", "from_call"}
_UNUSABLE = {
    Cause.OTHER_STEP: "The answer was given for another step. Make the call again to have a person asked about it.",
    Cause.USED: "It was cleared to run once, and an earlier resume has used that. Do not repeat it.",
    Cause.EXPIRED: "The request for approval has expired. Make the call again to have a person asked anew.",
}


class Asks:
    def __init__(
        self,
        database: Database,
        recorder: Recorder,
        policy: Policy,
        gates: Mapping[str, Gate[Any]],
        redact: Redactor,
        *,
        to_inbox: bool = False,
    ) -> None:
        self._database, self._records, self._recorder = database, Approvals(database), recorder
        self._policy, self._gates, self._redact, self._to_inbox = policy, gates, redact, to_inbox

    def record_for(
        self, step: Step, verdict: Verdict, key: str | None = None, seconds: float | None = None
    ) -> Approval:
        """A record that is not stored yet."""
        return Approval(
            id=str(verdict.id),
            step=_binding(step),
            key=key,
            conversation=self._redact.identifier(step.conversation),
            request_key=self._gates[step.gate].request_keys(step)[0],
            verdict=verdict.but(call=None),
            state=State.WAITING if verdict.stops else State.HELD,
            asked=time.time(),
            expires=time.time() + (seconds or self._policy.approver.expires),
            in_inbox=self._to_inbox and verdict.stops,
            webhook=fingerprint(url) if (url := self._policy.approver.webhook) else None,
        )

    def hold(self, case: Case[Any], verdict: Verdict, key: str | None, seconds: float | None = None) -> Verdict:
        """Keeps an ask, or an allowed step whose host pauses. Until it resumes, it counts against no limit."""
        case.history.release()
        try:
            self._records.put(self.record_for(case.step, verdict, key, seconds))
        except LogError as error:
            return self._recorder.revise(refused_for(error, verdict))
        if not verdict.stops:
            self._recorder.note(verdict, ran=False)
        return verdict

    def restore(self, records: Sequence[Approval]) -> None:
        """Adds the records that a host has kept for a process with another log."""
        with suppress(LogError):
            for record in records:
                self._records.add(record)

    def get(self, *ids: str | None) -> list[Approval]:
        """Empty if the log cannot be used. No ask can then be made or approved either."""
        with suppress(LogError):
            return self._records.get(*ids)
        return []

    def with_key(self, key: str) -> list[Approval]:
        with suppress(LogError):
            return self._records.with_key(key)
        return []

    def waiting(self) -> list[Approval]:
        """Raises LogError."""
        return self._records.waiting()

    def approve(self, record: Approval, answer: Answer, seconds: float | None = None) -> bool:
        """Keeps a yes for the host to use later, within `seconds` if given. False if the ask no longer waits."""
        renewed = {"expires": time.time() + seconds} if seconds else {}
        return self._records.move([record.id], [State.WAITING], State.APPROVED, **self._signed(answer), **renewed)

    def answer(self, record: Approval, answer: Answer) -> bool:
        """Keeps a yes or a no for the host to find. False if the ask no longer waits. Raises LogError."""
        if answer.approved:
            return self.approve(record, answer)
        if is_first := self._records.move([record.id], [State.WAITING], State.REFUSED, **self._signed(answer)):
            self._remember_no(record, answer)
        return is_first

    def refuse(self, record: Approval, answer: Answer) -> Verdict:
        """Records a no, which holds whatever the policy now says."""
        if record.state is State.USED:
            return _unusable(record.verdict.gate, Cause.USED)
        with suppress(LogError):
            self._records.move([record.id], OPEN, State.REFUSED, **self._signed(answer))
        return announce(self._remember_no(record, answer))

    def withdraw(self, *ids: str | None) -> bool:
        """Closes records that nobody will come back for. False if none was open."""
        with suppress(LogError):
            return bool(ids) and self._records.move(ids, OPEN, State.WITHDRAWN)
        return False

    def use(self, case: Case[Any], record: Approval, answer: Answer | None) -> Verdict | None:
        """Uses the record up. Returns None to the one caller that does so, and a refusal to every other."""
        usable = OPEN if answer else (State.APPROVED, State.HELD)
        try:
            if self._records.move([record.id], usable, State.USED, **self._signed(answer)):
                return None
            is_used = any(now.state is State.USED for now in self._records.get(record.id))
        except LogError as error:
            return self._recorder.revise(refused_for(error, record.verdict))
        return self.turn_away(case, Cause.USED if is_used else Cause.EXPIRED)

    def resume(self, case: Case[Any], record: Approval, answer: Answer | None, amend: Amend = unchanged) -> Verdict:
        """The final verdict on a held step. Without an answer, here or in the record, an ask goes on waiting."""
        if record.step != _binding(case.step):
            return self.turn_away(case, Cause.OTHER_STEP)
        if record.state is State.REFUSED:
            return announce(_said_no(record.verdict, record.note), case)
        if answer and not answer.approved:
            return self.refuse(record, answer)
        if answer is None and record.is_waiting:
            return record.verdict
        if refusal := self.use(case, record, answer):
            return refusal
        verdict = self._check_again(case, record.verdict, amend, has_yes=bool(answer) or record.state is State.APPROVED)
        if case.history.fault and self._policy.mode == "enforce" and not verdict.stops:
            verdict = refused_for(case.history.fault, verdict)  # a refusal may be unseen, or a budget uncounted
        if (verdict := self._recorder.revise(verdict)).stops:
            case.history.release()
        return announce(verdict, case)

    def has_run(self, case: Case[Any], record: Approval) -> None:
        """For a host that asks by itself, and reports a yes only by having run the step."""
        with suppress(LogError):
            signed = self._signed(Answer(approved=True))
            if record.step == _binding(case.step) and self._records.move([record.id], OPEN, State.USED, **signed):
                case.id = record.id
                decide_locally(gate := self._gates[case.step.gate], case)  # counts it against its limits
                if record.verdict.stops:
                    gate.approved(case)
                    announce(self._recorder.revise(said_yes(record.verdict)), case)
                self._recorder.note(record.verdict, ran=True)

    def turn_away(self, case: Case[Any], cause: Cause) -> Verdict:
        """Refuses an answer that cannot be used, in a row of its own. The ask's row stays as it is."""
        gate = self._gates[case.step.gate]
        case.is_trial = True
        decide_locally(gate, case)  # finds what the log must not see
        case.history.release()
        refusal = _unusable(case.step.gate, cause).but(id=uuid.uuid4().hex)
        return announce(self._recorder.add(case, refusal), case)

    def _check_again(self, case: Case[Any], held: Verdict, amend: Amend, *, has_yes: bool) -> Verdict:
        """Checks a step against the policy as it now stands, and counts it against its limits."""
        gate, case.id = self._gates[case.step.gate], str(held.id)
        now = decide_locally(gate, case, amend)
        if self._policy.mode != "enforce":
            return said_yes(held) if held.stops else held
        if now.for_judge and held.decided_by == "judge" and held.answer:
            now = amend(gate.adopt(case, now, held.answer))
        takes_yes = held.stops or (has_yes and now.action == "ask")
        verdict = said_yes(held) if takes_yes else held
        if now.action != "deny":
            ready = prepare(gate, case, verdict.but(action="allow", findings=now.findings))
            now = ready if ready.asks else now
        if now.action == "deny" or (now.action == "ask" and not has_yes and verdict.decided_by != "person"):
            return redacted(case, now).but(action="deny", id=held.id)
        if takes_yes:
            gate.approved(case)
        return verdict

    def _remember_no(self, record: Approval, answer: Answer) -> Verdict:
        History(self._database, record.conversation, None, self._redact).set(Topic.REFUSED, record.request_key, True)
        return self._recorder.revise(_said_no(record.verdict, self._redact(answer.note) or record.note))

    def _signed(self, answer: Answer | None) -> dict[str, Any]:
        if answer is None:
            return {}
        given = {"answered_by": self._redact(answer.by), "note": self._redact(answer.note)}
        return {"answered": time.time(), **{name: value for name, value in given.items() if value}}


def _said_no(verdict: Verdict, note: str | None = None) -> Verdict:
    reason = f"A person said no. {DO_NOT_RETRY} {verdict.reason}" + (f" They said: {note}" if note else "")
    return verdict.but(action="deny", decided_by="person", reason=reason)


def said_yes(verdict: Verdict) -> Verdict:
    """Consent changes the action, never the answer: an approved force-push is still `destroy`."""
    reason = f"A person approved it. {verdict.reason}"
    return verdict.but(action="allow", decided_by="person", reason=reason, message=None)


def _unusable(gate: str, cause: Cause) -> Verdict:
    reason = _UNUSABLE[cause]
    return Verdict(gate=gate, confident=True, action="deny", decided_by="fallback", cause=cause, reason=reason)


def _binding(step: Step) -> str:
    return fingerprint({name: value for name, value in step if name not in _NOT_BINDING})
