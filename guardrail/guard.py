"""`Guard`: the one way in, for every host and every gate."""

import logging
import os
import time
import uuid
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from guardrail._util import threads
from guardrail._util.events import emit, is_heard
from guardrail._util.home import OWN_FILES, guardrail_home
from guardrail.calls.facts import Facts
from guardrail.errors import LogError
from guardrail.escalation import cascade
from guardrail.escalation.judge import ChatJudge, Judge, ModelJudge
from guardrail.escalation.person import Approver
from guardrail.gates import Case, Gate
from guardrail.gates.ad_hoc import answer_questions
from guardrail.gates.audits import Floors
from guardrail.gates.bounds import UNTIGHTENED
from guardrail.gates.records import columns_for, label_for
from guardrail.gates.registry import build_gates
from guardrail.gates.route import offer
from guardrail.gates.selection import Models
from guardrail.models.kinds import kind_of, resolve
from guardrail.policy.load import find_policy, load_policy
from guardrail.policy.schema import Policy
from guardrail.redact import Redactor
from guardrail.steps import RiskStep, RouteStep, Step, parse_step
from guardrail.storage.conversations import History
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog
from guardrail.storage.retention import Retention
from guardrail.verdict import Cause, Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

AnyStep = Step | Mapping[str, Any]
T = TypeVar("T")


class Guard:
    """Decides steps by rules, the local model, the judge and a person, in that order, and logs each decision.

    `approver="interrupt"` leaves an ask to the host, which reports the person's answer through `settle`.
    With `log=False` nothing is stored, and conversations are remembered in memory.
    `protect` names further files that count as part of the guard, so that a call that changes one asks.
    """

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str] | None = None,
        *,
        judge: "BaseChatModel | str | None" = None,
        approver: Approver | Literal["interrupt"] | None = None,
        model: Models | str | os.PathLike[str] | None = None,
        log: bool = True,
        protect: Sequence[Path] = (),
    ) -> None:
        if not (approver is None or approver == "interrupt" or callable(approver)):
            raise TypeError(f'`approver` must be a callable or "interrupt", not {approver!r}.')
        if not (judge is None or hasattr(judge, "with_structured_output") or kind_of(str(judge))):
            raise TypeError(
                f"`judge` must be a chat model, such as `init_chat_model(...)` returns, or a decision model's "
                f"`kind:source`, not {judge!r}."
            )
        if not isinstance(policy, Policy | str | os.PathLike | None):
            raise TypeError(f"`policy` must be a file or a shipped policy's name, not {type(policy).__name__}.")
        self.policy_file: Path | None = None
        if not isinstance(policy, Policy):
            self.policy_file = find_policy(policy)
            policy = load_policy(self.policy_file)
        self.policy = policy
        self.judge, self.approver = judge or policy.judge.model, approver
        self.redact, home = Redactor(policy.log.redact.fields, policy.log.redact.patterns), guardrail_home()
        if not isinstance(model, Models):
            model = Models(policy, resolve(model, Path.cwd()) if model else None)
        self.models = model
        self._database = Database.of_log(policy.log.url) if log else Database(None)
        self.log = DecisionLog(self._database, self.redact) if log else None
        self.floors = Floors(self.log, policy) if self.log else None
        self._retention = Retention(self._database, policy.log.keep_days if log else None)
        own_files = [*protect, *filter(None, [self.policy_file]), *model.folders, *(home / name for name in OWN_FILES)]
        self.gates = build_gates(policy, model, own_files)

    def decide(self, step: AnyStep, *, judge: "BaseChatModel | None" = None, timeout: float | None = None) -> Verdict:
        """Raises StepError for a malformed step; any other fault becomes a safe verdict.

        `judge` serves where the guard has none. `timeout` is the seconds that the model and the judge get together.
        """
        started, policy = time.perf_counter(), self.policy
        gate, case = self._open(step)
        case.timeout = timeout
        verdict = cascade.decide_locally(gate, case)
        columns: dict[str, Any] = {
            "local_action": verdict.action,
            "held_back": verdict.cause is Cause.TIGHTENED,
            "question": policy.question_key(case.step.gate),
        }
        if verdict.for_judge and policy.mode == "enforce" and (second := self._judge(self.judge or judge)):
            left = policy.judge.timeout if timeout is None else timeout - (time.perf_counter() - started)
            verdict = cascade.consult_judge(second, gate, case, verdict, min(left, policy.judge.timeout))
            if verdict.decided_by == "judge":
                columns |= {"label": label_for(case.step, verdict), "labelled_by": second.name}
        verdict = verdict.but(enforced=policy.mode == "enforce", id=uuid.uuid4().hex)
        if verdict.enforced and (verdict.action == "allow" or (verdict.action == "ask" and self.approver)):
            verdict = gate.prepare(case, verdict)
        if verdict.stops and verdict.action == "ask" and self.approver != "interrupt":
            verdict = cascade.consult_person(self.approver, gate, case, verdict, policy.approver.timeout)
        columns |= columns_for(case, verdict, policy.audit)
        verdict = verdict.but(reason=columns.pop("reason"), ms=round((time.perf_counter() - started) * 1000, 3))
        return self._close(case, self._logged(case, verdict, columns))

    async def adecide(
        self, step: AnyStep, *, judge: "BaseChatModel | None" = None, timeout: float | None = None
    ) -> Verdict:
        return await threads.off_loop(lambda: self.decide(step, judge=judge, timeout=timeout))

    def rehearse(self, step: AnyStep, facts: Facts | None = None, *, remember: bool = False) -> Verdict:
        """What the rules and the model make of a step. Nobody is asked, and nothing is logged.

        `facts`, from a log export, stand in for the disk. Only with `remember` does its conversation count.
        """
        gate, case = self._open(step if remember else parse_step(step).model_copy(update={"conversation": None}))
        case.facts, started = facts, time.perf_counter()
        verdict = cascade.decide_locally(gate, case)
        if verdict.action in ("ask", "deny"):
            case.history.release()
        reason = columns_for(case, verdict, audit=0)["reason"]
        return verdict.but(reason=reason, ms=round((time.perf_counter() - started) * 1000, 3))

    def settle(self, step: AnyStep, verdict: Verdict, *, approved: bool) -> Verdict:
        """Records a person's answer to an ask that the host put to them itself."""
        if verdict.action != "ask":
            return verdict
        gate, case = self._open(step)
        verdict = cascade.with_consent(gate, case, verdict, approved is True)
        try:
            if self.log:
                self.log.update(verdict.id, **verdict.model_dump(include={"action", "decided_by", "reason"}))
        except LogError as error:
            verdict = self._unlogged(verdict, error)
        return self._close(case, verdict)

    def record_run(self, verdict: Verdict, *, ran: bool = True) -> None:
        """Notes in the log whether the call ran."""
        self._amend(verdict, ran=ran)

    def record_miss(self, step: RouteStep, verdict: Verdict, needed: list[str] | None) -> None:
        """Notes that the agent needed hidden tools (None: all of them), and offers them for the rest of the turn."""
        offer(self.history(step.conversation), step, needed or [tool.name for tool in step.tools])
        self._amend(verdict, queued="miss", label=needed, labelled_by="agent" if needed else None)
        emit(logging.INFO, "route_miss", id=verdict.id, conversation=step.conversation, needed=needed)

    def new_turn(self, conversation: str) -> None:
        """Tells the guard that the user has sent a message. Refusals, nudges and the offered tools start afresh."""
        self.history(conversation).start_turn()

    def history(self, conversation: str | None) -> History:
        """What the guard remembers of a conversation."""
        return History(self._database, conversation)

    def ask(self, state: Any, questions: Mapping[str, Any]) -> dict[str, Any]:
        """Answers ad hoc questions, in Jev's request and answer format. Nothing is logged."""
        return answer_questions(state, questions, self.models, self.policy)

    def wrap(self, tool: T, *, conversation: str | None = None) -> T:
        """Gates a function, which then raises Refused, or a LangChain tool, which then returns the refusal."""
        from guardrail.wrapping import wrap  # langchain-core is slow to import

        return wrap(self, tool, conversation)

    def risk(self, tool: str, arguments: dict[str, Any], **fields: Any) -> Verdict:
        return self.decide({"gate": "risk", "tool": tool, "arguments": arguments, **fields})

    def route(self, request: str, tools: Sequence[Any], **fields: Any) -> Verdict:
        return self.decide({"gate": "route", "request": request, "tools": tools, **fields})

    def result(self, tool: str, arguments: dict[str, Any], result: Any, **fields: Any) -> Verdict:
        return self.decide({"gate": "result", "tool": tool, "arguments": arguments, "result": result, **fields})

    def done(self, task: str, message: str, **fields: Any) -> Verdict:
        return self.decide({"gate": "done", "task": task, "message": message, **fields})

    def custom(self, gate: str, state: Any, **fields: Any) -> Verdict:
        return self.decide({"gate": gate, "state": state, **fields})

    def _open(self, step: AnyStep) -> tuple[Gate[Any], Case[Any]]:
        name = step.gate if isinstance(step, Step) else step.get("gate") if isinstance(step, Mapping) else None
        if isinstance(name, str):
            self.policy.check_gate(name)
        step = parse_step(step)
        folder = step.project or step.cwd if isinstance(step, RiskStep) else None
        floor_for = partial(self.floors.of, step.gate) if self.floors else lambda model: UNTIGHTENED
        case = Case(step, History(self._database, step.conversation, folder), self.redact, floor_for)
        return self.gates[step.gate], case

    def _judge(self, given: "BaseChatModel | str | None") -> Judge | None:
        if isinstance(given, str):
            return ModelJudge(given, self.models.base, self.policy.judge.threshold)
        return None if given is None else ChatJudge(given)

    def _logged(self, case: Case[Any], verdict: Verdict, columns: dict[str, Any]) -> Verdict:
        if not (log := self.log):
            return verdict
        columns |= {"policy": self.policy.identity, "model": case.model}
        try:
            if case.history.fault:  # its refusals and limits may not have been seen
                raise case.history.fault
            log.add(log.row(case.step, verdict, **columns))
            self._retention.run_if_due()
        except LogError as error:
            verdict = self._unlogged(verdict, error)
            log.add_later(log.row(case.step, verdict, **columns))
        return verdict

    def _close(self, case: Case[Any], verdict: Verdict) -> Verdict:
        if verdict.action == "deny" or (verdict.action == "ask" and self.approver != "interrupt"):
            case.history.release()
        _emit_decision(case.step, verdict)
        return verdict

    def _unlogged(self, verdict: Verdict, error: LogError) -> Verdict:
        """Of the calls that cannot be logged, only confident harmless ones run."""
        emit(logging.WARNING, "log_failed", cause=str(error))
        if not (verdict.enforced and self.gates[verdict.gate].needs_the_log(verdict)):
            with suppress(RuntimeWarning):  # the host may have made warnings errors
                warnings.warn(f"{error}. Decisions are not being logged.", RuntimeWarning, stacklevel=3)
            return verdict
        reason = f"{error}. Calls like this one are refused until the log works. {verdict.reason}"
        return verdict.but(action="deny", decided_by="fallback", cause=Cause.FAULT, reason=reason)

    def _amend(self, verdict: Verdict, **columns: Any) -> None:
        if self.log:
            with suppress(LogError):  # the next decision reports it
                self.log.update(verdict.id, **columns)


def _emit_decision(step: Step, verdict: Verdict) -> None:
    if is_heard(logging.INFO):
        fields = verdict.model_dump(exclude={"probabilities", "call"})
        emit(logging.INFO, "decision", agent=step.agent, conversation=step.conversation, call_id=step.call_id, **fields)
