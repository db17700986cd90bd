"""Deciding steps, and what a client reports afterwards. All state is in the log, so any worker can take any request."""

from typing import Any

from pydantic import BaseModel, Field, StrictBool

from guardrail.adapters.server.problems import Problem, check_limit
from guardrail.guard import Guard
from guardrail.steps import Name, parse_step
from guardrail.verdict import Cause, Verdict

_MAX_TOOLS = 2000


class Resumption(BaseModel):
    id: str = Field(description="The `id` of the verdict that asked.")
    step: dict[str, Any] = Field(description="The step, as it was sent to /v1/decide.")


class Settlement(Resumption):
    approved: StrictBool
    by: str | None = Field(None, max_length=200, description="Who answered.")
    note: str | None = Field(None, max_length=2000, description="What they said. After a no, the agent is told.")


class RunReport(BaseModel):
    id: str = Field(description="The verdict's `id`.")
    ran: StrictBool = True


class Turn(BaseModel):
    model_config = {"coerce_numbers_to_str": True}

    conversation: Name


def decide(guard: Guard, step: Any) -> dict[str, Any]:
    """Decide a step. In observe mode `enforced` is false, and `action` is what would have happened."""
    if isinstance(step, dict) and isinstance(tools := step.get("tools"), list):
        check_limit(len(tools), _MAX_TOOLS, "tools")
    return guard.decide_case(guard.open(step), can_pause=True).model_dump()


def settle(guard: Guard, body: Any) -> dict[str, Any]:
    """Report a person's answer to an ask, and get the final verdict. A yes serves once."""
    given = Settlement.model_validate(body)
    step, verdict = parse_step(given.step), _logged(guard, given.id)
    if (verdict.action, verdict.decided_by) == ("deny", "person") and not given.approved:
        return verdict.model_dump()
    if verdict.action != "ask":
        raise Problem(409, "conflict", f"Only an ask can be settled, and this verdict is `{verdict.action}`.")
    if given.approved and (guard.approver == "inbox" or any(held.in_inbox for held in guard.asks.get(given.id))):
        raise Problem(403, "forbidden", "Only a person can approve an ask in the inbox. /v1/resume gives the answer.")
    return _final(guard.settle(step, verdict, approved=given.approved, by=given.by, note=given.note))


def resume(guard: Guard, body: Any) -> dict[str, Any]:
    """Get the verdict on an ask in the inbox. It is `ask` until a person has answered, and a yes serves once."""
    given = Resumption.model_validate(body)
    _logged(guard, given.id)
    if not (held := guard.asks.get(given.id)):
        raise Problem(409, "conflict", "Only an ask can be resumed, and this verdict was none.")
    return _final(guard.resume(guard.open(given.step), held[0], None))


def _final(verdict: Verdict) -> dict[str, Any]:
    if verdict.cause in (Cause.OTHER_STEP, Cause.USED, Cause.EXPIRED):
        raise Problem(409, "conflict", verdict.reason)
    return verdict.model_dump()


def record_run(guard: Guard, body: Any) -> dict[str, Any]:
    """Note in the log whether a call ran."""
    report = RunReport.model_validate(body)
    guard.record_run(_logged(guard, report.id), ran=report.ran)
    return {}


def new_turn(guard: Guard, body: Any) -> dict[str, Any]:
    """Report that the user has sent a message. Refusals, nudges and the offered tools start afresh."""
    guard.new_turn(Turn.model_validate(body).conversation)
    guard.recorder.check()
    return {}


def _logged(guard: Guard, verdict_id: str) -> Verdict:
    if not (verdict := guard.recorder.verdict(verdict_id)):
        raise Problem(404, "not_found", "The log has no verdict with this `id`.")
    return verdict
