"""The steps of one moment, such as a tool call, decided together and held together through a pause."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.decider import Decider
from guardrail.escalation.cascade import Amend, unchanged
from guardrail.escalation.inbox import is_undecided
from guardrail.escalation.judge import JudgeLike
from guardrail.escalation.person import Answer
from guardrail.gates import Case
from guardrail.steps import Step
from guardrail.storage.approvals import Approval
from guardrail.verdict import Cause, Verdict

_PRECEDENCE = ("deny", "ask", "call", "send_back", "mark_failed")


def weightiest(verdicts: Iterable[Verdict]) -> Verdict | None:
    """The verdict that the host must act on, if any."""
    acting = [verdict for verdict in verdicts if verdict.enforced and verdict.action in _PRECEDENCE]
    return min(acting, key=lambda verdict: _PRECEDENCE.index(verdict.action), default=None)


@dataclass(frozen=True)
class Call:
    """A tool call, as its host knows it."""

    tool: str
    arguments: Any  # a dict, or JSON
    id: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)  # of its risk step, such as `description`
    amend: Amend = unchanged
    is_edited: bool = False  # whether it differs from what the chat model wrote


@dataclass(frozen=True)
class Admission:
    """The gates' verdicts on one moment, such as a tool call. It has them once `decide` or `resume` has returned it."""

    guard: Decider
    steps: Sequence[Step]  # for a tool call, the risk gate's comes last
    key: str | None = None  # finds its records after a pause
    judge: "JudgeLike | None" = None
    timeout: float | None = None
    patience: float | None = None  # seconds for which an ask can be answered, if not as the policy says
    call: Call | None = None
    can_pause: bool = False  # whether an ask is left to the host, or else waited for
    is_direct: bool = False  # whether a gate has made the call, so that none may put another in its place
    verdicts: Sequence[Verdict] = ()
    cases: Sequence[Case[Any]] = ()

    @property
    def verdict(self) -> Verdict:
        """The verdict that the host must act on."""
        return weightiest(self.verdicts) or self.verdicts[-1]

    @property
    def waits(self) -> bool:
        """Whether the host must pause: to ask a person and `settle` it, or until the inbox has an answer."""
        return self.can_pause and (verdict := weightiest(self.verdicts)) is not None and verdict.asks

    @property
    def ask_ids(self) -> list[str | None]:
        return [verdict.id for verdict in self.verdicts if verdict.asks]

    @property
    def question(self) -> str:
        """The reasons of all the asks, as one text to show to a person."""
        return " ".join(verdict.reason for verdict in self.verdicts if verdict.asks)

    def decide(self) -> "Admission":
        return self.resume((), None)

    def settle(self, *, approved: bool, by: str | None = None, note: str | None = None) -> "Admission":
        """Gives a person's answer to every ask, and returns the final admission. A yes lifts no deny."""
        if not self.waits:
            return self
        return self.resume(self._held(), Answer(approved is True, by, note))

    def wait(self) -> "Admission":
        """Blocks for the inbox's answers, where the host turns out to be unable to pause."""
        if not (self.waits and self.guard.approver == "inbox"):
            return self
        self.guard.inbox.wait(self.ask_ids, self.guard.policy.approver.timeout)
        return self.resume(self._held(), None)

    def records(self) -> list[Approval]:
        """What `hold` would store."""
        pairs = zip(self.steps, self.verdicts, strict=False)
        return [self.guard.asks.record_for(step, verdict, self.key, self.patience) for step, verdict in pairs]

    def resume(self, held: Sequence[Approval], answer: Answer | None) -> "Admission":
        """Takes each step in turn, until one is refused. A step without a record in `held` is decided afresh."""
        guard, records = self.guard, {record.verdict.gate: record for record in held}
        if held and answer and not answer.approved:  # it holds even if the gate that asked has left the policy
            return replace(self, verdicts=[guard.asks.refuse(record, answer) for record in held], cases=())
        if not self.steps:
            return self
        is_in_inbox = any(record.in_inbox for record in held)
        if not answer and is_in_inbox and is_undecided(held):  # no yes is used until all are there
            return replace(self, verdicts=[record.verdict for record in held], cases=())
        cases, verdicts = [], []
        for step in self.steps:
            case, verdict = self._take(step, records.get(step.gate), answer)
            cases.append(case)
            verdicts.append(verdict)
            if verdict.stops and not (verdict.asks and self.can_pause):
                break
        decided = replace(self, verdicts=verdicts, cases=cases)
        if decided.waits:
            decided.hold()
        elif not any(verdict.cause in (Cause.USED, Cause.OTHER_STEP) for verdict in verdicts):  # they are another's
            guard.asks.withdraw(*(record.id for record in held), *(verdict.id for verdict in verdicts if verdict.asks))
        return decided

    def resume_in_host(self, held: Sequence[Approval], *, approved: bool) -> "Admission":
        """Goes on after the host has ended its run to ask a person. Its yes answers no ask in the inbox."""
        asks = self.guard.asks
        answer = Answer(approved=True) if approved and not any(record.in_inbox for record in held) else None
        hosts_ask = fingerprint(["host", self.key])  # the record of an ask that the host has made by itself
        if answer and self.steps and not held:
            step, reason = self.steps[-1], "The host has asked a person."
            asked = Verdict(gate=step.gate, action="ask", decided_by="rule", cause=Cause.RULE, reason=reason)
            record = asks.record_for(step, asked.but(id=hosts_ask), self.key)
            held = [record.model_copy(update={"in_inbox": False})]
            asks.restore(held)
        if answer and held and ((self.call and self.call.is_edited) or held[0].id == hosts_ask):
            replaced = self.replacing(held[0], answer)
            asks.withdraw(*(record.id for record in held))
            return replaced
        return self.resume(held, answer)

    def replacing(self, held: Approval, answer: Answer) -> "Admission":
        """Decides steps for which a yes to `held` stands, such as a person's own edit of a call."""
        if self.steps and (refusal := self.guard.asks.use(self.guard.open(self.steps[-1]), held, answer)):
            return replace(self, verdicts=[refusal], cases=())
        return self.resume((), answer)

    def hold(self) -> None:
        """Keeps what is allowed through a pause that the host makes, so that it is counted once and runs once."""
        if self.waits or not any(verdict.stops for verdict in self.verdicts):
            for case, verdict in zip(self.cases, self.verdicts, strict=False):
                if not verdict.stops:
                    self.guard.asks.hold(case, verdict, self.key, self.patience)

    def withdraw(self) -> None:
        """Says that no answer will come."""
        self.guard.asks.withdraw(*(verdict.id for verdict in self.verdicts))

    def record_run(self, *, ran: bool = True) -> None:
        """Notes in the log whether the call ran. A call that did not run counts against no limit."""
        self.guard.record_run(self.verdicts[-1], ran=ran)
        for case in () if ran else self.cases:
            case.history.release()

    def _held(self) -> list[Approval]:
        return self.guard.asks.get(*(verdict.id for verdict in self.verdicts)) or self.records()

    def _take(self, step: Step, record: Approval | None, answer: Answer | None) -> tuple[Case[Any], Verdict]:
        guard, amend = self.guard, self.call.amend if self.call and step is self.steps[-1] else unchanged
        case = guard.open(step, self.timeout)
        if record:
            return case, guard.resume(case, record, answer, amend)
        verdict = guard.decide_case(case, self.judge, amend, self.key, self.patience, can_pause=self.can_pause)
        if answer and verdict.asks and guard.approver == "interrupt":
            return self._take(step, guard.asks.record_for(case.step, verdict), answer)
        if verdict.call and self.call and not self.is_direct:
            instead = f"Call `{verdict.call.call}` instead, with {as_text(guard.redact(verdict.call.arguments))}."
            verdict = verdict.but(action="deny", reason=f"{verdict.reason} {instead}")
        return case, verdict
