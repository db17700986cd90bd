"""`Session`, which runs the gates that belong to each moment of an agent's loop."""

from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, cast

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail._util.threads import off_loop
from guardrail.decider import Decider
from guardrail.errors import Refused, StepError
from guardrail.escalation.inbox import is_undecided
from guardrail.escalation.judge import JudgeLike
from guardrail.escalation.person import Answer
from guardrail.gates.done import MAX_NUDGES, NOT_APPROVAL
from guardrail.gates.risk.asked_memory import note_reply
from guardrail.policy.schema import Moment
from guardrail.session.admission import Admission, Call, weightiest
from guardrail.session.advice import NOTE, Advice, withheld
from guardrail.session.offer import FETCH_TOOLS, SHOW_ALL_TOOLS, Offer, show_all_tools
from guardrail.session.replaying import Instead, Pause, decide, decide_through
from guardrail.steps import RiskStep, RouteStep, Step, parse_step
from guardrail.storage.approvals import OPEN, Approval
from guardrail.storage.conversations import Topic
from guardrail.verdict import Cause, DirectCall, Verdict

__all__ = [
    "FETCH_TOOLS",
    "NOTE",
    "SHOW_ALL_TOOLS",
    "Admission",
    "Advice",
    "Call",
    "Offer",
    "Session",
    "show_all_tools",
    "withheld",
]

P = ParamSpec("P")
T = TypeVar("T")


def _async(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    async def on_a_thread(*arguments: P.args, **options: P.kwargs) -> T:
        overridden: Callable[P, T] = getattr(type(arguments[0]), method.__name__)
        return await off_loop(lambda: overridden(*arguments, **options))

    return on_a_thread


class Session:
    """Runs the gates at each moment of an agent's loop. Make one for each message from the user.

    Keyword arguments such as `conversation`, `task`, `agent` and `cwd` go into every step. The conversation's state is
    kept in the log and not in the session. `judge` and `timeout` go to `Guard.decide`. The methods block, and those
    with an extra `a` before their names are async.

    The other options are for adapters:
    - `caller` is the session whose tool has started this agent. They share a conversation and the user's task.
    - `can_pause` says that the host can put a tool call aside while its ask is in the inbox.
    - `pause` is a function that lets an ask wait in the middle of one of the host's hooks.
    - `patience` is the seconds for which an ask can be answered, in place of `approver.expires`.
    - `saved_as` is the name under which paused calls are found again, in place of the conversation.
    - `makes_calls` says that the host makes a gate's direct call itself. Otherwise a note tells the chat model to.
    """

    def __init__(
        self,
        guard: Decider,
        *,
        judge: "JudgeLike | None" = None,
        timeout: float | None = None,
        caller: "Session | None" = None,
        can_pause: bool = False,
        pause: Pause | None = None,
        patience: float | None = None,
        saved_as: str | None = None,
        makes_calls: bool = False,
        **shared: Any,
    ) -> None:
        self.guard, self._judge, self._timeout, self._caller = guard, judge, timeout, caller
        self._pause, self._can_pause = pause if guard.approver in ("interrupt", "inbox") else None, can_pause
        self._patience, self._saved_as, self._makes_calls = patience, saved_as, makes_calls
        self.conversation: str | None = caller.conversation if caller else shared.get("conversation")
        self.task: str | None = shared.get("task", "")
        self.users_task: str | None = caller.users_task if caller else self.task
        self._shared = {**shared, "conversation": self.conversation}
        self._fetched: list[str] = []  # for when there is no conversation to remember them

    def step(self, gate: str, **fields: Any) -> Step:
        """Builds a step for that gate, with the fields that the whole session shares."""
        return parse_step({**self._shared, "task": self.task, "gate": gate, **fields})

    def decide(self, step: Step) -> Verdict:
        return self.guard.decide(step, judge=self._judge, timeout=self._timeout)

    def own_gates(self, when: Moment) -> list[str]:
        """The names of the policy's own gates at a moment."""
        return [name for name, gate in self.guard.policy.gates.items() if gate.when == when]

    # The user has written.

    def new_turn(self) -> None:
        """Refusals, nudges and the offered tools start afresh, unless another agent has started this one."""
        self.guard.nudges.pop(self._turn, None)
        self._fetched = []
        if self.conversation is not None and not self._caller:
            history = self.guard.history(self.conversation)
            history.start_turn()
            for name in self.guard.policy.gate_names:
                self.guard.gates[name].start_turn(self.task, history, self.guard.ledger, self.guard.redact)

    def on_request(self, *, new_turn: bool = True) -> Verdict | None:
        """Starts a turn with the session's `task`, and runs the policy's own gates on it.

        It returns None, or a verdict that stops the run or calls a tool.
        """
        if new_turn:
            self.new_turn()
        return self._check_own("request", self.task)

    def review_request(self, *, new_turn: bool = True) -> Advice:
        """Does the same as `on_request`, and returns advice in place of a verdict."""
        verdict = self.on_request(new_turn=new_turn)
        if verdict and verdict.stops:
            return Advice(refusal=self.guard.policy.message_for(verdict), reason=verdict.reason)
        return self._advise_call(verdict)

    # The chat model is about to be called.

    def before_model(self, tools: Sequence[Any], **fields: Any) -> Offer | None:
        """Picks the tools to show the chat model, or returns None if there are too few to narrow.

        `fields` are the route step's `history` and `in_use`.
        """
        if not self.guard.policy.route.narrows(len(tools)):
            return None
        try:
            step = self.step("route", **{"request": self.task, "tools": tools, **fields})
        except StepError:
            if self.guard.policy.mode == "enforce":
                raise
            return None
        return Offer(self.guard, cast(RouteStep, step), self.decide(step), self._fetched)

    def before_request(self, tools: Sequence[Any]) -> Offer | None:
        """Picks tools for a host that never sees the user's request.

        The offer holds only `route.always` and the tools that this session has fetched.
        """
        policy = self.guard.policy
        if policy.mode != "enforce" or not policy.route.narrows(len(tools)):
            return None
        try:
            step = cast(RouteStep, self.step("route", request="", tools=tools))
        except StepError:  # a list that cannot be read is left whole
            return None
        return Offer.without_request(self.guard, step, self._fetched)

    # A tool is about to run.

    def before_call(self, tool: str, arguments: Any, call_id: str | None = None, **fields: Any) -> Admission:
        """Decides whether a tool call may run. `arguments` is a dict or JSON text.

        A malformed call is refused. So is one that a gate wants replaced, and the refusal then names the other call.
        """
        return self.admit(Call(tool, arguments, call_id, fields))

    def admit(self, call: Call) -> Admission:
        """Does the same as `before_call`, for a `Call`."""
        return self._undecided(call).decide()

    def admit_all(
        self, calls: Sequence[Call], call_to: Callable[[DirectCall, str | None], Call] | None = None
    ) -> list[Admission]:
        """Decides each call for good, and puts every ask to a person through `pause`.

        If `call_to` is given, a gate or a person may replace a call. `call_to` builds the new one, which becomes the
        admission's `call`.
        """

        def instead(admission: Admission, direct: DirectCall) -> Admission:
            assert call_to and admission.call
            return self._undecided(call_to(direct, admission.call.id))

        batch = [self._undecided(call) for call in calls]
        return self._to_the_end(batch, instead if call_to else None)

    def held(self, call_id: str) -> list[Approval]:
        """Returns the stored asks of a call for which the host has paused."""
        return self.guard.asks.with_key(self._key(call_id))

    def resume_call(self, call: Call, *, approved: bool) -> Admission:
        """Goes on with a call for which the host ended its run to ask a person. Report a no with `refuse_call`.

        `approved` says that the host has a person's yes to the call, or to their own edit of it. It does not answer an
        ask in the inbox: while that has no answer, the admission `waits` again.
        """
        return self._undecided(call).resume_in_host(self.held(str(call.id)), approved=approved)

    def refuse_call(self, call_id: str) -> None:
        """Records a person's no to a paused call. A repeat is refused unasked until the user's next message."""
        for record in self.held(call_id):
            if record.state in OPEN:
                self.guard.asks.refuse(record, Answer(approved=False))

    def is_waiting(self, call_id: str) -> bool:
        """Says whether a paused call's asks still lack an answer."""
        return is_undecided(self.held(call_id))

    def abandon_call(self, call_id: str) -> bool:
        """Closes a paused call's asks, because the user has moved on. It returns False if none was open."""
        return self.guard.asks.withdraw(*(record.id for record in self.held(call_id)))

    # A tool has returned.

    def after_call(
        self,
        tool: str,
        arguments: Any,
        result: Any,
        call_id: str | None = None,
        exit_code: int | None = None,
        *,
        built_in: bool = True,
        own: bool = True,
    ) -> Verdict | None:
        """Checks a tool's result, and returns None if there is nothing to do.

        If the verdict `stops`, withhold the result. If its action is `mark_failed`, add its reason to the result.
        `built_in` and `own` say whether to run the result gate and the policy's own gates.
        """
        own = own and bool(self.own_gates("tool_result"))
        try:
            step = self.step(
                "result", tool=tool, arguments=arguments, result=result, call_id=call_id, exit_code=exit_code
            )
        except StepError as error:
            return weightiest([self._unreadable("result", error)]) if own else None
        failure = self.decide(step) if built_in else None
        verdict = self._check_own("tool_result", as_text(result), call_id=call_id, from_call=step) if own else None
        return weightiest(filter(None, [failure, verdict]))

    def note_outcome(self, call: Call, result: Any, exit_code: int | None = None) -> None:
        """Tells rules with a memory of a result that is not otherwise reviewed, such as an exception."""
        if self.guard.policy.risk.has_memory:
            self.after_call(
                call.tool, call.fields.get("arguments", call.arguments), result, call.id, exit_code, own=False
            )

    def review_result(self, call: Call, result: Any, exit_code: int | None = None, **gates: bool) -> Advice:
        """Does the same as `after_call`, and returns advice in place of a verdict."""
        arguments = call.fields.get("arguments", call.arguments)
        verdict = self.after_call(call.tool, arguments, result, call.id, exit_code, **gates)
        if verdict and verdict.stops:
            return Advice(refusal=withheld("this result", verdict))
        advice = Advice(note=verdict.reason) if verdict and not verdict.call else self._advise_call(verdict)
        if not call.is_edited:
            return advice
        edit = f"The call was changed before it ran, to `{call.tool}` with {as_text(call.arguments)}."
        return Advice(note=f"{edit} {advice.note or ''}".strip(), call=advice.call)

    # The chat model has replied.

    def before_stop(
        self, message: str, last_result: Any = None, *, built_in: bool = True, own: bool = True
    ) -> Verdict | None:
        """Checks the reply with which the agent wants to end its turn, and returns None if it may.

        Give a verdict that `stops`, or whose action is `send_back`, to the method `send_back`. `built_in` and `own` say
        whether to run the done gate, which reads prose only, and the policy's own gates.
        """
        if (verdict := self._check_own("stop", message) if own else None) or not built_in:
            if self.guard.policy.risk.reads_requests:  # otherwise the done step does it
                note_reply(self.guard.history(self.conversation), self.task, message, self.guard.redact)
            return verdict
        try:
            step = self.step("done", message=message, last_result=last_result)
        except StepError:
            step = self.step("done", message=message)
        if (verdict := weightiest([self.decide(step)])) and self._nudge(f"done:{self.task}") > MAX_NUDGES:
            self.guard.recorder.revise(verdict.but(action="allow"))
            verdict = None
        if verdict is None:
            self.guard.nudges.pop(self._turn, None)
        return verdict

    def send_back(self, verdict: Verdict) -> str:
        """Returns the note that sends the agent back to work, for a verdict of `before_stop`.

        It raises `Refused` when a third reply is rejected.
        """
        if not verdict.stops:
            return verdict.reason
        if self._nudge(f"stop:{self.task}") > MAX_NUDGES:
            self.guard.nudges.pop(self._turn, None)
            raise Refused(self.guard.policy.message_for(verdict), verdict.reason)
        return f"That reply was not accepted. {verdict.reason} {NOT_APPROVAL}"

    def review_reply(self, message: str, last_result: Any = None, **gates: bool) -> Advice:
        """Does the same as `before_stop`, and returns advice in place of a verdict."""
        return self.advise_on_reply(self.before_stop(message, last_result, **gates))

    def advise_on_reply(self, verdict: Verdict | None) -> Advice:
        if verdict is None or verdict.call:
            return self._advise_call(verdict)
        try:
            return Advice(note=self.send_back(verdict))
        except Refused as refusal:
            return Advice(refusal=str(refusal), reason=refusal.reason)

    def direct_call(self, verdict: Verdict | None) -> DirectCall | None:
        """Returns the tool call that a gate wants made, if there is one.

        A gate gets one such call for each message from the user, so that it cannot loop.
        """
        return verdict.call if verdict and verdict.call and self._nudge(f"call:{verdict.gate}") == 1 else None

    aon_request, abefore_stop = _async(on_request), _async(before_stop)
    abefore_model, abefore_call, aadmit = _async(before_model), _async(before_call), _async(admit)
    aafter_call, areview_result = _async(after_call), _async(review_result)

    def _undecided(self, call: Call) -> Admission:
        admission = self._admission([], call.id, call)
        fields = {"tool": call.tool, "arguments": call.arguments, "call_id": call.id, "task": self.users_task}
        try:
            risk = cast(RiskStep, self.step("risk", **{**fields, **call.fields}))
            state = {"tool": risk.tool, "arguments": risk.arguments}
            own = [
                self.step(gate, state=state, call_id=call.id, from_call=risk) for gate in self.own_gates("tool_call")
            ]
        except StepError as error:
            return replace(admission, verdicts=[self._unreadable("risk", error)])
        return replace(admission, steps=[*own, risk])

    def _admission(self, steps: Sequence[Step], call_id: str | None, call: Call | None = None) -> Admission:
        key = None if call_id is None else self._key(call_id)
        is_able = self._pause is not None or (self._can_pause and call is not None)
        can_pause = self.guard.approver == "interrupt" or (self.guard.approver == "inbox" and is_able)
        return Admission(self.guard, steps, key, self._judge, self._timeout, self._patience, call, can_pause)

    def _key(self, call_id: str) -> str:
        return fingerprint([self._saved_as or self.conversation, call_id])

    def _check_own(self, when: Moment, state: Any, **fields: Any) -> Verdict | None:
        if not (steps := [self.step(gate, state=state, **fields) for gate in self.own_gates(when)]):
            return None
        return weightiest(self._to_the_end([self._admission(steps, None)])[0].verdicts)

    def _to_the_end(self, batch: Sequence[Admission], instead: Instead | None = None) -> list[Admission]:
        """Without a `pause`, nobody can be waited for here, so an ask that is left to the host is a refusal."""
        if self._pause:
            return decide_through(self._pause, batch, instead)
        decided = [decide(admission, instead)[0] for admission in batch]
        for admission in decided:
            if admission.waits:
                admission.withdraw()
        return decided

    def _unreadable(self, gate: str, error: StepError) -> Verdict:
        refusal = Verdict(gate=gate, action="deny", decided_by="fallback", cause=Cause.UNREADABLE, reason=str(error))
        return refusal.but(enforced=self.guard.policy.mode == "enforce")

    def _advise_call(self, verdict: Verdict | None) -> Advice:
        if (call := self.direct_call(verdict)) and not self._makes_calls:
            return Advice(note=f"Call `{call.call}` now, with {as_text(self.guard.redact(call.arguments))}.")
        return Advice(call=call)

    def _nudge(self, kind: str) -> int:
        """Counts one more of its kind in this turn: in the conversation's memory, or failing that in the guard's."""
        if (count := self.guard.history(self.conversation).count(Topic.NUDGES, fingerprint(kind))) is None:
            nudges = self.guard.nudges.setdefault(self._turn, Counter())
            nudges[kind] = count = nudges[kind] + 1
        return count

    @property
    def _turn(self) -> str:
        return fingerprint([self.conversation, self.task])
