"""`Guard`: the one way in, for every host and every gate."""

import logging
import os
import time
import uuid
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from guardrail import cascade, threads
from guardrail.approval import Approver
from guardrail.asking import answer_questions
from guardrail.conversations import History, Topic
from guardrail.database import Database, guardrail_home
from guardrail.errors import LogError, StepError
from guardrail.gates import Case, Gate
from guardrail.gates.custom import OwnGate
from guardrail.gates.done import DoneGate
from guardrail.gates.result import ResultGate
from guardrail.gates.risk import RiskGate
from guardrail.gates.route import RouteGate, offer
from guardrail.log import LOG_FILE, DecisionLog, emit, emit_decision
from guardrail.models.folder import SHIPPED, ModelFolder
from guardrail.policy.load import find_policy, load_policy
from guardrail.records import columns_for, label_for
from guardrail.risk.effects import HARMLESS
from guardrail.risk.facts import Facts
from guardrail.risk.memory import call_key
from guardrail.steps import RiskStep, RouteStep, Step, parse_step
from guardrail.verdict import Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

AnyStep = Step | Mapping[str, Any]
T = TypeVar("T")


class Guard:
    """Decides steps by rules, the local model, the judge and a person, in that order, and logs each decision.

    `approver="interrupt"` leaves an ask to the host, which reports the person's answer through `settle`.
    With `log=False` nothing is stored, and conversations are remembered in memory.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str] | None = None,
        *,
        judge: "BaseChatModel | None" = None,
        approver: Approver | Literal["interrupt"] | None = None,
        model: str | os.PathLike[str] | None = None,
        log: bool = True,
    ) -> None:
        if not (approver is None or approver == "interrupt" or callable(approver)):
            raise TypeError(f'`approver` must be a callable or "interrupt", not {approver!r}.')
        if not (judge is None or hasattr(judge, "with_structured_output")):
            raise TypeError(f"`judge` must be a chat model, such as `init_chat_model(...)` returns, not {judge!r}.")
        if not isinstance(policy, str | os.PathLike | None):
            raise TypeError(f"`policy` must be a file or a shipped policy's name, not {type(policy).__name__}.")
        self.policy_file, home = find_policy(policy), guardrail_home()
        self.policy = load_policy(self.policy_file)
        self.judge, self.approver = judge, approver
        self.models = models = ModelFolder(Path(model).absolute() if model else SHIPPED)
        self._database = Database(home / LOG_FILE if log else None)
        self._log = DecisionLog(self._database) if log else None
        own_files = [self.policy_file, models.path, *(home / (LOG_FILE + end) for end in ("", "-wal", "-shm"))]
        risk = RiskGate(self.policy, models, own_files)
        self._gates: dict[str, Gate[Any]] = {
            "risk": risk,
            "route": RouteGate(self.policy.route, models),
            "result": ResultGate(self.policy.result, models, risk),
            "done": DoneGate(self.policy.done, models),
            **{name: OwnGate(settings, models, risk) for name, settings in self.policy.gates.items()},
        }

    def decide(self, step: AnyStep, *, judge: "BaseChatModel | None" = None, timeout: float | None = None) -> Verdict:
        """Raises StepError for a malformed step; any other fault becomes a safe verdict.

        `judge` serves where the guard has none. `timeout` is the seconds that the model and the judge get together.
        """
        started, policy = time.perf_counter(), self.policy
        gate, case = self._open(step)
        case.timeout = timeout
        verdict = cascade.decide_locally(gate, case)
        labels: dict[str, Any] = {}
        if verdict.for_judge and policy.mode == "enforce" and (judge := self.judge or judge):
            left = policy.judge.timeout if timeout is None else timeout - (time.perf_counter() - started)
            verdict = cascade.consult_judge(judge, gate, case, verdict, min(left, policy.judge.timeout))
            if verdict.decided_by == "judge":
                labels = {"label": label_for(case.step, verdict), "labelled_by": "judge"}
        verdict = verdict.but(enforced=policy.mode == "enforce", id=uuid.uuid4().hex)
        if verdict.stops and verdict.action == "ask" and self.approver != "interrupt":
            verdict = cascade.consult_person(self.approver, case, verdict, policy.approver.timeout)
        columns = columns_for(case, verdict, policy.audit) | labels
        verdict = verdict.but(reason=columns["reason"], ms=round((time.perf_counter() - started) * 1000, 3))
        try:
            if self._log:
                ran = False if verdict.stops else None
                self._log.add(case.step, verdict, ran=ran, policy=policy.identity, model=case.model, **columns)
        except LogError as error:
            verdict = self._unlogged(verdict, error)
        return self._close(case, verdict)

    async def adecide(
        self, step: AnyStep, *, judge: "BaseChatModel | None" = None, timeout: float | None = None
    ) -> Verdict:
        return await threads.off_loop(lambda: self.decide(step, judge=judge, timeout=timeout))

    def rehearse(self, step: AnyStep, facts: Facts | None = None) -> Verdict:
        """What the rules and the model make of a step. Nobody is asked, and nothing is logged or remembered.

        `facts`, from a log export, stand in for the disk.
        """
        gate, case = self._open(parse_step(step).model_copy(update={"conversation": None}))
        case.facts, started = facts, time.perf_counter()
        verdict = cascade.decide_locally(gate, case)
        reason = columns_for(case, verdict, audit=0)["reason"]
        return verdict.but(reason=reason, ms=round((time.perf_counter() - started) * 1000, 3))

    def settle(self, step: AnyStep, verdict: Verdict, *, approved: bool) -> Verdict:
        """Records a person's answer to an ask that the host put to them itself."""
        if verdict.action != "ask":
            return verdict
        _, case = self._open(step)
        verdict = cascade.with_consent(case, verdict, approved is True)
        try:
            if self._log:
                self._log.update(verdict.id, **verdict.model_dump(include={"action", "decided_by", "reason"}))
        except LogError as error:
            verdict = self._unlogged(verdict, error)
        return self._close(case, verdict)

    def record_run(self, verdict: Verdict, *, ran: bool = True) -> None:
        """Notes in the log whether the call ran."""
        self._amend(verdict, ran=ran)

    def record_miss(self, step: RouteStep, verdict: Verdict, needed: list[str] | None) -> None:
        """Notes that the agent needed hidden tools (None: all of them), and offers them for the rest of the turn."""
        offer(History(self._database, step.conversation), step, needed or [tool.name for tool in step.tools])
        self._amend(verdict, queued="miss", sample_rate=1.0, label=needed, labelled_by="agent" if needed else None)
        emit(logging.INFO, "route_miss", id=verdict.id, conversation=step.conversation, needed=needed)

    def new_turn(self, conversation: str) -> None:
        """Tells the guard that the user has sent a message. Refusals, nudges and the offered tools start afresh."""
        History(self._database, conversation).start_turn()

    def ask(self, state: Any, questions: Mapping[str, Any]) -> dict[str, Any]:
        """Answers ad hoc questions, in Jev's request and answer format. Nothing is logged."""
        return answer_questions(state, questions, self.models.prose)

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
        if isinstance(name, str) and name not in self._gates:
            [nearest] = get_close_matches(name, self._gates, 1, 0)
            raise StepError(f"The policy has no gate `{name}`. Did you mean `{nearest}`?")
        step = parse_step(step)
        folder = step.project or step.cwd if isinstance(step, RiskStep) else None
        return self._gates[step.gate], Case(step, History(self._database, step.conversation, folder))

    def _close(self, case: Case[Any], verdict: Verdict) -> Verdict:
        if verdict.action == "allow" and isinstance(case.step, RiskStep):
            case.history.forget(Topic.STOPPED, call_key(case.step))
        elif verdict.action == "deny" or (verdict.action == "ask" and self.approver != "interrupt"):
            case.history.release()
        emit_decision(case.step, verdict)
        return verdict

    def _unlogged(self, verdict: Verdict, error: LogError) -> Verdict:
        """Of the calls that cannot be logged, only confident harmless ones run."""
        emit(logging.WARNING, "log_failed", cause=str(error))
        is_harmless = verdict.confident and verdict.answer in HARMLESS and not self.policy.log.required
        if verdict.gate != "risk" or not verdict.enforced or (is_harmless and verdict.action == "allow"):
            with suppress(RuntimeWarning):  # the host may have made warnings errors
                warnings.warn(f"{error}. Decisions are not being logged.", RuntimeWarning, stacklevel=3)
            return verdict
        reason = f"{error}. Calls like this one are refused until the log works. {verdict.reason}"
        return verdict.but(action="deny", decided_by="fallback", reason=reason)

    def _amend(self, verdict: Verdict, **columns: Any) -> None:
        if self._log:
            with suppress(LogError):  # the next decision reports it
                self._log.update(verdict.id, **columns)
