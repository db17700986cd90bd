"""Running a policy's own `tests:`. Nothing reaches the log, and nobody is asked."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from guardrail._util.text import brief
from guardrail.calls.facts import Facts
from guardrail.guard import Guard
from guardrail.policy.schema import Move, PolicyTest
from guardrail.session import Session
from guardrail.steps import RiskStep, parse_step
from guardrail.verdict import Verdict


class Tested(NamedTuple):
    step: str
    expect: str
    action: str
    reason: str

    @property
    def passed(self) -> bool:
        return self.action == self.expect


def load_models(guard: Guard) -> None:
    """Loads the models that the policy names, so that a missing one raises ModelError and does not just ask."""
    for gate in guard.policy.gate_names:
        if guard.policy.model_for(gate):
            guard.models.for_gate(gate)


def run_test(tested: Guard, test: PolicyTest) -> Iterator[Tested]:
    """Plays the test through a guard of its own, whose clock moves only at a `wait`."""
    own_files = [tested.policy_file] if tested.policy_file else []
    guard = Guard(tested.policy, model=tested.models, approver="interrupt", log=False, protect=own_files)
    guard.ledger.stopped_at = time.time()
    conversation, context, tasks = "test", None, dict[str, str]()
    for number, move in enumerate([test, *test.steps]):
        guard.ledger.stopped_at += move.wait or 0
        conversation = move.conversation or conversation
        context = context if move.context is None else move.context
        if (message := move.user or move.task) is not None:
            tasks[conversation] = message
            Session(guard, conversation=conversation, task=message).new_turn()
        if move.agent is not None:
            reply = {"task": tasks.get(conversation, ""), "message": move.agent, "conversation": conversation}
            guard.rehearse({"gate": "done", **reply}, remember=True)
        if move.subjects:
            verdict = _play(guard, move, conversation=conversation, task=tasks.get(conversation), context=context)
            where = ", ".join(filter(None, [test.name, f"step {number}" if number else None]))
            name = f"{where}: {brief(move.step)}" if where else brief(move.step)
            yield Tested(name, move.expect or "allow", verdict.action, verdict.reason)


def _play(guard: Guard, move: Move, **shared: Any) -> Verdict:
    step = parse_step({**move.step, **shared})
    verdict = final = guard.rehearse(step, Facts.of_text(step) if isinstance(step, RiskStep) else None, remember=True)
    if move.approve is not None:
        final = guard.settle(step, verdict, approved=move.approve)
    if isinstance(step, RiskStep) and not final.stops and (move.result is not None or move.failed is not None):
        outcome = {"result": move.result, "exit_code": None if move.failed is None else int(move.failed)}
        guard.rehearse({**move.step, **shared, **outcome, "gate": "result"}, remember=True)
    return verdict
