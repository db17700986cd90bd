"""What the adapters for agent frameworks have in common."""

import asyncio
import dataclasses
import os
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from pydantic import BaseModel, create_model

from guardrail.decider import Decider
from guardrail.errors import GuardrailError
from guardrail.escalation.judge import prompt
from guardrail.escalation.person import ApproverLike
from guardrail.guard import Guard
from guardrail.learning.drafting import always_refused
from guardrail.questions import Question
from guardrail.session import Session
from guardrail.steps import Tool

PolicyLike = Guard | str | os.PathLike[str] | None

caller: ContextVar[Session | None] = ContextVar("guardrail_caller", default=None)  # set while one of its tools runs


def guard_for(policy: PolicyLike, guard: Guard | None, judge: Any, approver: ApproverLike | None) -> Guard:
    """Returns the ready guard that an adapter was given, or builds one from its other arguments."""
    if isinstance(policy, Guard) and not (guard or judge or approver):
        return policy
    if isinstance(policy, Guard) or (guard and (policy or judge or approver)):
        raise TypeError("Give either a Guard, or a policy, judge and approver.")
    return guard or Guard(policy, judge=judge, approver=approver)


def shared_fields(project: str | os.PathLike[str] | None, agent: str | None = None) -> dict[str, Any]:
    return {"cwd": os.path.abspath(project) if project else None, "agent": agent}


def context_values(context: Any, guard: Decider) -> dict[str, Any] | None:
    """The run's texts and numbers, and whatever else a rule names. Its clients, settings and data are not logged."""
    if context is None:
        return None
    own = context if isinstance(context, Mapping) else {}
    if dataclasses.is_dataclass(context) or isinstance(context, BaseModel):
        own = {name: value for name, value in getattr(context, "__dict__", {}).items() if not name.startswith("_")}
    simple = {str(name): value for name, value in own.items() if isinstance(value, str | int | float)}
    return {name: _reach(context, name) for name in guard.policy.risk.context_names} | simple


def _reach(holder: Any, name: str) -> Any:
    """Dots lead through keys and attributes alike."""
    for part in [name] if isinstance(holder, Mapping) and name in holder else name.split("."):
        holder = holder.get(part) if isinstance(holder, Mapping) else getattr(holder, part, None)
    return holder


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def give_notice(guard: Guard, tools: Sequence[Tool], unguarded: Sequence[str] = ()) -> None:
    """Warns of the tools that the guard never sees, and of those that it would never let run."""
    if unguarded:
        warnings.warn(
            f"Guardrail cannot guard {', '.join(unguarded)}: the host runs them without a hook that could stop a call.",
            stacklevel=1,
        )
    if tools and (names := always_refused(guard, tools)):
        warnings.warn(
            f"Guardrail will refuse every call to {', '.join(names)}: they need approval, and there is no "
            "approver. Pass `approver=`, or draft allow rules with `guardrail init --tools`.",
            stacklevel=1,
        )


def require_private(holder: object, package: str, *names: str) -> None:
    """Refuses to start where a host has renamed something without which calls would go unguarded."""
    if missing := [name for name in names if not hasattr(holder, name)]:
        raise GuardrailError(
            f"Guardrail cannot guard this version of {package}, which has no `{missing[0]}`. "
            f"Upgrade Guardrail, or install an earlier {package}."
        )


@dataclasses.dataclass(frozen=True)
class HostJudge:
    """A host's own model as the judge.

    `run(instructions, evidence, answer_type)` is awaited on the agent's loop, to which its model's client is tied.
    """

    run: Callable[[str, str, type[BaseModel]], Awaitable[Any]]
    loop: asyncio.AbstractEventLoop = dataclasses.field(default_factory=asyncio.get_running_loop)
    name = "judge"

    def ask(self, question: Question, evidence: dict[str, Any], timeout: float) -> str:
        choices: Any = Literal[tuple(question.answers)]
        reply = asyncio.wait_for(self.run(*prompt(question, evidence), create_model("Answer", answer=choices)), timeout)
        return str(asyncio.run_coroutine_threadsafe(reply, self.loop).result().answer)
