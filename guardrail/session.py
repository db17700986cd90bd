"""One conversation as a host's adapter sees it: each moment of the loop, with every gate that belongs there."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from guardrail.guard import Guard
from guardrail.policy.schema import Moment
from guardrail.questions import as_text
from guardrail.steps import Step, parse_step
from guardrail.verdict import Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_PRECEDENCE = ("deny", "ask", "call", "send_back", "mark_failed")


def weightiest(verdicts: Iterable[Verdict]) -> Verdict | None:
    """The verdict that the host must act on, if any."""
    acting = [verdict for verdict in verdicts if verdict.enforced and verdict.action in _PRECEDENCE]
    return min(acting, key=lambda verdict: _PRECEDENCE.index(verdict.action), default=None)


@dataclass(frozen=True)
class Admission:
    """What every gate decided about one tool call. The risk gate comes last, unless another has denied the call."""

    guard: Guard
    decisions: tuple[tuple[Step, Verdict], ...]

    @property
    def verdict(self) -> Verdict:
        return weightiest(verdict for _, verdict in self.decisions) or self.decisions[-1][1]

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

    def before_call(self, tool: str, arguments: Any, call_id: str | None = None, **fields: Any) -> Admission:
        """A gate that wants another tool called in this one's place refuses it, and names the other."""
        risk = self.step("risk", tool=tool, arguments=arguments, call_id=call_id, **fields)
        decisions = []
        for step in [*self.own_steps("tool_call", risk.model_dump(include={"tool", "arguments"}), call_id), risk]:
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
