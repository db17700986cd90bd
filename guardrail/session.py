"""One conversation as a host's adapter sees it: each moment of the loop, with every gate that belongs there."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from guardrail._util.text import as_text
from guardrail.errors import Refused, StepError
from guardrail.gates.done import NOT_APPROVAL, may_nudge
from guardrail.guard import Guard
from guardrail.policy.schema import Moment
from guardrail.steps import RiskStep, RouteStep, Step, parse_step
from guardrail.storage.conversations import Topic
from guardrail.verdict import DirectCall, Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_PRECEDENCE = ("deny", "ask", "call", "send_back", "mark_failed")
SHOW_ALL_TOOLS = "show_all_tools"


def weightiest(verdicts: Iterable[Verdict]) -> Verdict | None:
    """The verdict that the host must act on, if any."""
    acting = [verdict for verdict in verdicts if verdict.enforced and verdict.action in _PRECEDENCE]
    return min(acting, key=lambda verdict: _PRECEDENCE.index(verdict.action), default=None)


def withheld(what: str, verdict: Verdict) -> str:
    return f"Guardrail withheld {what}. {verdict.reason}"


def show_all_tools() -> str:
    """Some tools are hidden. Call this to see them all, if none of those that you have fits the task."""
    return "All tools are now available."


@dataclass(frozen=True)
class Offer:
    """The tools to show the chat model. While any are hidden, it needs `show_all_tools` too."""

    guard: Guard
    step: RouteStep
    verdict: Verdict

    @property
    def hidden(self) -> set[str]:
        return self._left_out if self.verdict.enforced else set()

    def note_calls(self, called: Collection[str]) -> None:
        """Logs a miss if the chat model has called a tool that was left out, or asked for them all."""
        if self._left_out and SHOW_ALL_TOOLS in called:
            self.guard.record_miss(self.step, self.verdict, None)
        elif not self._left_out.isdisjoint(called):
            self.guard.record_miss(self.step, self.verdict, sorted(t.name for t in self.step.tools if t.name in called))

    @property
    def _left_out(self) -> set[str]:
        return {tool.name for tool in self.step.tools} - set(self.verdict.offered or ())


@dataclass(frozen=True)
class Admission:
    """What every gate decided about one tool call. The risk gate comes last, unless another has denied the call."""

    guard: Guard
    decisions: tuple[tuple[Step, Verdict], ...]

    @property
    def verdict(self) -> Verdict:
        return weightiest(verdict for _, verdict in self.decisions) or self.decisions[-1][1]

    @property
    def waits(self) -> bool:
        """Whether the host must put the call to a person, and then `settle` it."""
        return self.guard.approver == "interrupt" and self.verdict.stops and self.verdict.action == "ask"

    def settle(self, *, approved: bool) -> "Admission":
        """Records a person's answer to every ask. It lifts no deny."""
        settled = ((step, self.guard.settle(step, verdict, approved=approved)) for step, verdict in self.decisions)
        return Admission(self.guard, tuple(settled))

    def record_run(self, *, ran: bool = True) -> None:
        self.guard.record_run(self.decisions[-1][1], ran=ran)


class Session:
    """Fills in what the steps of a conversation share: `conversation`, `task`, `agent`, `cwd` and so on.

    It keeps no state, so make one whenever it is needed. `judge` and `timeout` go to `Guard.decide`.
    """

    def __init__(
        self, guard: Guard, *, judge: "BaseChatModel | None" = None, timeout: float | None = None, **shared: Any
    ) -> None:
        self.guard, self._judge, self._timeout, self._shared = guard, judge, timeout, {"task": "", **shared}

    def step(self, gate: str, **fields: Any) -> Step:
        return parse_step({**self._shared, "gate": gate, **fields})

    def decide(self, step: Step) -> Verdict:
        return self.guard.decide(step, judge=self._judge, timeout=self._timeout)

    def own_steps(self, when: Moment, state: Any, call_id: str | None = None) -> list[Step]:
        """A step for each of the policy's own gates at this moment."""
        gates = [name for name, gate in self.guard.policy.gates.items() if gate.when == when]
        return [self.step(name, state=state, call_id=call_id) for name in gates]

    def own_gates(
        self, when: Moment, state: Any, call_id: str | None = None, decide: Callable[[Step], Verdict] | None = None
    ) -> Verdict | None:
        return weightiest(map(decide or self.decide, self.own_steps(when, state, call_id)))

    def on_request(self) -> Verdict | None:
        """Starts a turn with the session's `task`. The verdict, if there is one, stops the run or calls a tool."""
        if (conversation := self._shared.get("conversation")) is not None:
            self.guard.new_turn(conversation)
        return self.own_gates("request", self._shared["task"])

    def before_model(self, tools: Sequence[Any], **fields: Any) -> Offer | None:
        """None where there are too few tools to narrow. `fields` are the route step's `history` and `in_use`."""
        settings = self.guard.policy.route
        if not settings.enabled or len(tools) <= settings.offer_all_up_to:
            return None
        step = self.step("route", **{"request": self._shared["task"], "tools": tools, **fields})
        return Offer(self.guard, cast(RouteStep, step), self.decide(step))

    def call_steps(self, tool: str, arguments: Any, call_id: str | None = None, **fields: Any) -> list[Step]:
        risk = cast(RiskStep, self.step("risk", tool=tool, arguments=arguments, call_id=call_id, **fields))
        return [*self.own_steps("tool_call", {"tool": tool, "arguments": risk.arguments}, call_id), risk]

    def before_call(self, tool: str, arguments: Any, call_id: str | None = None, **fields: Any) -> Admission:
        """Refuses a malformed call. A gate that wants another tool called in its place does too, and names that."""
        try:
            steps = self.call_steps(tool, arguments, call_id, **fields)
        except StepError as error:
            enforced = self.guard.policy.mode == "enforce"
            refusal = Verdict(gate="risk", action="deny", decided_by="fallback", reason=str(error), enforced=enforced)
            stand_in = RiskStep.model_construct(tool=tool, arguments={}, call_id=call_id)
            return Admission(self.guard, ((stand_in, refusal),))
        decisions = []
        for step in steps:
            verdict = self.decide(step)
            if call := verdict.call:
                instead = f"Call `{call.call}` instead, with {as_text(self.guard.redact(call.arguments))}."
                verdict = verdict.but(action="deny", reason=f"{verdict.reason} {instead}")
            decisions.append((step, verdict))
            if verdict.stops and verdict.action == "deny":
                break
        return Admission(self.guard, tuple(decisions))

    def after_call(
        self, tool: str, arguments: Any, result: Any, call_id: str | None = None, exit_code: int | None = None
    ) -> Verdict | None:
        """A verdict that `stops` withholds the result. With `mark_failed`, its reason is a note for the agent."""
        step = self.step("result", tool=tool, arguments=arguments, result=result, call_id=call_id, exit_code=exit_code)
        return weightiest(map(self.decide, [step, *self.own_steps("tool_result", as_text(result), call_id)]))

    def before_stop(self, message: str, last_result: Any = None) -> Verdict | None:
        """A verdict that `stops` rejects the reply. With `send_back`, its reason is the note that does so."""
        own = self.own_gates("stop", message)
        return own or weightiest([self.decide(self.step("done", message=message, last_result=last_result))])

    def send_back(self, verdict: Verdict) -> str:
        """The note for a verdict of `before_stop`. Raises Refused once enough replies have been rejected."""
        if not verdict.stops:
            return verdict.reason
        if not may_nudge(self.guard.history(self._shared.get("conversation")), f"stop:{self._shared['task']}"):
            raise Refused(withheld("the reply", verdict))
        return f"That reply was not accepted. {verdict.reason} {NOT_APPROVAL}"

    def direct_call(self, verdict: Verdict | None) -> DirectCall | None:
        """The verdict's call, if its gate has made none since the user's last message, so that it cannot loop."""
        if verdict is None or verdict.call is None:
            return None
        made = self.guard.history(self._shared.get("conversation")).count(Topic.NUDGES, f"call:{verdict.gate}")
        return verdict.call if made in (None, 1) else None
