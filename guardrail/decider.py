"""The path of one step: its gate, the judge, the log, and a person."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from guardrail._util.events import emit
from guardrail.calls.facts import Facts
from guardrail.errors import LogError
from guardrail.escalation.asks import Asks, said_yes
from guardrail.escalation.cascade import Amend, consult_judge, decide_locally, prepare, unchanged
from guardrail.escalation.inbox import Inbox
from guardrail.escalation.judge import Judge, JudgeLike, as_judge
from guardrail.escalation.person import DO_NOT_RETRY, Answer, ApprovalRequest, ApproverLike, NoAnswer, ask_person
from guardrail.escalation.recorder import Recorder, announce, redacted
from guardrail.escalation.running import Running
from guardrail.escalation.spans import traced_decision
from guardrail.gates import Case, Gate
from guardrail.gates.audits import Floors
from guardrail.gates.bounds import UNTIGHTENED
from guardrail.gates.records import label_for
from guardrail.gates.route import offer
from guardrail.gates.selection import Models
from guardrail.policy.schema import Policy
from guardrail.policy.watch import PolicyWatch
from guardrail.steps import RouteStep, Step, parse_step
from guardrail.storage.approvals import Approval
from guardrail.storage.conversations import History, Topic
from guardrail.storage.database import Database
from guardrail.storage.ledger import Ledger
from guardrail.storage.log import DecisionLog
from guardrail.verdict import Cause, Verdict

AnyStep = Step | Mapping[str, Any]

_SECONDS_TO_USE = 60  # for a yes that is given at the last moment to be used


class Decider:
    """Takes a step through its gate, the judge, the log and a person. `Guard` and `Session` build on it."""

    def __init__(
        self,
        policy: Policy,
        models: Models,
        gates: Mapping[str, Gate[Any]],
        judge: "JudgeLike | None",
        approver: ApproverLike | None,
        log: bool,
    ) -> None:
        self.approver, self._given_judge = approver, judge
        self._database = Database.of_log(policy.log.url) if log else Database(None)
        self.log = DecisionLog(self._database) if log else None
        self.floors: Floors | None = None
        self.gates: Mapping[str, Gate[Any]] = {}
        self.ledger = Ledger(self._database)
        self.nudges: dict[str, Counter[str]] = {}  # by turn, for sessions whose conversation cannot count them
        self._running = Running(self.log)
        self._watch: PolicyWatch | None = None
        self._follow(policy, models, gates)

    def _follow(self, policy: Policy, models: Models, gates: Mapping[str, Gate[Any]]) -> None:
        """Puts a policy in force. Gates that it lacks stay, for the steps that are already under way."""
        judge = as_judge(self._given_judge or policy.judge.model, models.base, policy.judge.threshold)
        self.judge, self.models, self.gates = judge, models, {**self.gates, **gates}
        self.redact = policy.log.redact.redactor
        if self.log:
            self.log.redact, self.floors = self.redact, Floors(self.log, policy)
        self.recorder = Recorder(self.log, policy, self.gates, self._running)
        to_inbox = self.approver == "inbox"
        self.asks = Asks(self._database, self.recorder, policy, self.gates, self.redact, to_inbox=to_inbox)
        self.inbox = Inbox(self._database, self.asks, self.recorder, policy.approver.webhook)
        self._policy = policy

    @property
    def policy(self) -> Policy:
        """The policy that is in force. Reading it picks up a change to its file."""
        if self._watch:
            self._watch.look()
        return self._policy

    @property
    def may_pause(self) -> bool:
        """Whether an ask should pause the run, in a host that can pause."""
        return self.approver in ("interrupt", "inbox") and self.policy.mode == "enforce"

    def decide(self, step: AnyStep, *, judge: "JudgeLike | None" = None, timeout: float | None = None) -> Verdict:
        """Decides a step, logs the decision and returns the verdict.

        A malformed step raises `StepError`. Any other fault becomes a verdict that allows nothing risky. `judge` is
        used if the guard has none of its own. `timeout` is the seconds that the model and the judge get together.
        """
        return self.decide_case(self.open(step, timeout), judge)

    def open(self, step: AnyStep, timeout: float | None = None) -> Case[Any]:
        """Validates a step, and pairs it with its conversation's memory as that is now."""
        name = step.gate if isinstance(step, Step) else step.get("gate") if isinstance(step, Mapping) else None
        policy = self.policy
        if isinstance(name, str) and not (isinstance(step, Step) and name in self.gates):
            policy.check_gate(name)
        step = parse_step(step)
        gate = self.gates[step.gate]
        history = self.history(step.conversation, gate.folder_of(step))
        step = gate.completed(step, history, self.redact)
        floor_for = partial(self.floors.of, step.gate) if self.floors else lambda model: UNTIGHTENED
        return Case(step, history, self.ledger, self.redact, floor_for, timeout=timeout)

    def decide_case(
        self,
        case: Case[Any],
        judge: "JudgeLike | None" = None,
        amend: Amend = unchanged,
        key: str | None = None,
        patience: float | None = None,
        *,
        can_pause: bool = False,
    ) -> Verdict:
        """Decides a step that `open` has prepared.

        An ask that is left to the host is stored under `key`, for `patience` seconds or as long as the policy says.
        If an ask goes to the inbox, this method waits for the answer, unless the host `can_pause`.
        """
        return traced_decision(case, lambda: self._decide(case, judge, amend, key, patience, can_pause))

    def resume(self, case: Case[Any], record: Approval, answer: Answer | None, amend: Amend = unchanged) -> Verdict:
        """Gives the final verdict on a paused step. It is still an ask if neither `answer` nor the record has one."""
        return traced_decision(case, lambda: self.asks.resume(case, record, answer, amend))

    def _decide(
        self,
        case: Case[Any],
        judge: "JudgeLike | None",
        amend: Amend,
        key: str | None,
        patience: float | None,
        can_pause: bool,
    ) -> Verdict:
        started, policy, gate = time.perf_counter(), self.policy, self.gates[case.step.gate]
        verdict, enforced = decide_locally(gate, case, amend), policy.mode == "enforce"
        columns: dict[str, Any] = {"local_action": verdict.action, "held_back": verdict.cause is Cause.TIGHTENED}
        if verdict.for_judge and enforced and (second := self.judge or self._as_judge(judge)):
            left = policy.judge.timeout if case.timeout is None else case.timeout - (time.perf_counter() - started)
            verdict = amend(consult_judge(second, gate, case, verdict, min(left, policy.judge.timeout)))
            if verdict.decided_by == "judge":
                columns |= {"label": label_for(case.step, verdict), "labelled_by": second.name}
        verdict = verdict.but(enforced=enforced, id=case.id)
        if enforced and (verdict.action == "allow" or (verdict.action == "ask" and self.approver)):
            verdict = prepare(gate, case, verdict)
        if verdict.stops:
            verdict = verdict.but(message=policy.message_for(verdict))
        if verdict.asks and self.approver is None:
            verdict = self._unanswered(case, verdict, "is not set, so there is nobody to ask")
        verdict = self.recorder.add(case, verdict.but(ms=_ms_since(started)), **columns)
        if verdict.action in ("ask", "deny"):
            case.history.release()
        if verdict.asks and (callable(self.approver) or (self.approver == "inbox" and not can_pause)):
            return self._ask(case, verdict, amend)
        if verdict.asks and self.approver:
            verdict = self._hold(case, verdict, key, patience)
        return announce(verdict, case)

    def rehearse(self, step: AnyStep, facts: Facts | None = None, *, remember: bool = False) -> Verdict:
        """Decides a step by the rules and the local model alone. Nobody is asked, and nothing is logged.

        `facts`, from an export of the log, take the place of the disk. With `remember`, the step counts as part of its
        conversation and uses up budgets.
        """
        case = self.open(step if remember else parse_step(step).model_copy(update={"conversation": None}))
        case.facts, case.is_trial, started = facts, not remember, time.perf_counter()
        verdict = decide_locally(self.gates[case.step.gate], case)
        if verdict.action in ("ask", "deny"):
            case.history.release()
        return redacted(case, verdict).but(ms=_ms_since(started))

    def settle(
        self, step: AnyStep, verdict: Verdict, *, approved: bool, by: str | None = None, note: str | None = None
    ) -> Verdict:
        """Takes a person's answer to an ask that the host has put to them itself, and returns the final verdict.

        A yes allows that very step, once, unless the ask has expired or the policy now denies the step. `by` and `note`
        record who answered and what they said.
        """
        if not verdict.asks:
            return verdict
        case, answer = self.open(step), Answer(approved is True, by, note)
        if verdict.id is None and answer.approved:  # a rehearsal, for which nothing will run
            gate = self.gates[case.step.gate]
            if self.policy.risk.has_memory:  # counts it against its budgets
                case.facts = gate.recorded_facts(case.step, None)
                decide_locally(gate, case)
            gate.approved(case)
            return said_yes(verdict)
        [record] = self.asks.get(verdict.id) or [self.asks.record_for(case.step, verdict)]
        return self.resume(case, record, answer)

    def record_run(self, verdict: Verdict, *, ran: bool = True) -> None:
        """Notes in the log whether the call ran. A call that did not run gives back its share of a budget."""
        self.recorder.note(verdict, ran=ran)
        if not ran and verdict.id and self.policy.risk.has_memory:
            with suppress(LogError):
                self.ledger.budgets.give_back(verdict.id)

    def record_miss(self, step: RouteStep, verdict: Verdict, wanted: list[str], *, is_label: bool) -> None:
        """Notes that the agent wanted hidden tools, and offers them for the rest of the turn."""
        offer(self.history(step.conversation), step, set(wanted))
        needed = wanted if is_label else None
        self.recorder.note(verdict, queued="miss", label=needed, labelled_by="agent" if needed else None)
        conversation = self.redact.identifier(step.conversation)
        emit(logging.INFO, "route_miss", id=verdict.id, conversation=conversation, needed=needed)

    def new_turn(self, conversation: str) -> None:
        """Tells the guard that the user has sent a message, so that refusals and the offered tools start afresh."""
        self.history(conversation).start_turn()

    def history(self, conversation: str | None, folder: str | None = None) -> History:
        """Reads what the guard remembers of a conversation."""
        return History(self._database, conversation, folder, self.redact)

    def _as_judge(self, given: "JudgeLike | None") -> Judge | None:
        return as_judge(given, self.models.base, self.policy.judge.threshold)

    def _hold(self, case: Case[Any], verdict: Verdict, key: str | None, seconds: float | None) -> Verdict:
        verdict = self.asks.hold(case, verdict, key, seconds)
        if self.approver == "inbox":
            self.inbox.announce(verdict.id)
        return verdict

    def _ask(self, case: Case[Any], verdict: Verdict, amend: Amend) -> Verdict:
        timeout = self.policy.approver.timeout
        verdict = self._hold(case, verdict, None, timeout + _SECONDS_TO_USE)
        for record in self.asks.get(verdict.id):
            try:
                answer = None
                if callable(self.approver):
                    answer = Answer(ask_person(self.approver, ApprovalRequest(case.step, verdict, timeout)))
                elif self.inbox.wait([record.id], timeout) and (answered := self.asks.get(record.id)):
                    [record] = answered
                else:
                    raise NoAnswer(f"did not answer within {timeout:g} s")
                again = self.open(case.step)  # first, since it may put another policy, and so other `asks`, in force
                return self.asks.resume(again, record, answer, amend)
            except NoAnswer as error:
                self.asks.withdraw(verdict.id)
                verdict = self.recorder.revise(self._unanswered(case, verdict, self.redact(str(error))))
        return announce(verdict, case)

    def _unanswered(self, case: Case[Any], verdict: Verdict, why: str) -> Verdict:
        """Refuses an ask that nobody answered. A later call may ask again, and the agent may stop here."""
        case.history.keep_first(Topic.REFUSED, self.gates[case.step.gate].request_keys(case.step)[0], False)
        return verdict.but(reason=f"{verdict.reason} The approver {why}. {DO_NOT_RETRY}")


def _ms_since(started: float) -> float:
    return round((time.perf_counter() - started) * 1000, 3)
