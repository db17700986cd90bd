"""Deciding steps, and what a client reports afterwards. All state is in the log, so any worker can take any request."""

from typing import Any

from pydantic import BaseModel, Field, StrictBool

from guardrail.adapters.server.problems import Problem, check_limit
from guardrail.guard import Guard
from guardrail.steps import Name, parse_step
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.tables import schema
from guardrail.verdict import Verdict

_MAX_TOOLS = 2000
_SAME_CALL = ("gate", "conversation", "call_id", "tool")  # the rest is redacted in the log, and cannot be compared


class Settlement(BaseModel):
    id: str = Field(description="The `id` of the verdict that asked.")
    step: dict[str, Any] = Field(description="The step, as it was sent to /v1/decide.")
    approved: StrictBool


class Run(BaseModel):
    id: str = Field(description="The verdict's `id`.")
    ran: StrictBool = True


class Turn(BaseModel):
    model_config = {"coerce_numbers_to_str": True}

    conversation: Name


def decide(guard: Guard, step: Any) -> dict[str, Any]:
    """Decide a step. In observe mode `enforced` is false, and `action` is what would have happened."""
    if isinstance(step, dict) and isinstance(tools := step.get("tools"), list):
        check_limit(len(tools), _MAX_TOOLS, "tools")
    return guard.decide(step).model_dump()


def settle(guard: Guard, body: Any) -> dict[str, Any]:
    """Report a person's answer to an ask, and get the final verdict."""
    given = Settlement.model_validate(body)
    step, row = parse_step(given.step), _logged(guard, given.id)
    named = guard.redact({name: getattr(step, name, None) for name in _SAME_CALL})
    if any(row.get(name) != value for name, value in named.items()):
        raise Problem(409, "conflict", "This verdict was given for another step.")
    verdict = Verdict.model_validate({**row["verdict"], "gate": step.gate})
    is_repeat = verdict.decided_by == "person" and (verdict.action == "allow") == given.approved
    if verdict.action != "ask" and not is_repeat:
        raise Problem(409, "conflict", f"Only an ask can be settled, and this verdict is `{verdict.action}`.")
    return guard.settle(step, verdict, approved=given.approved).model_dump()


def record_run(guard: Guard, body: Any) -> dict[str, Any]:
    """Note in the log whether a call ran."""
    run = Run.model_validate(body)
    _logged(guard, run.id)
    _log(guard).update(run.id, ran=run.ran)
    return {}


def new_turn(guard: Guard, body: Any) -> dict[str, Any]:
    """Report that the user has sent a message. Refusals, nudges and the offered tools start afresh."""
    history = guard.history(Turn.model_validate(body).conversation)
    history.start_turn()
    if history.fault:
        raise history.fault
    return {}


def check_log(guard: Guard) -> None:
    with _log(guard).database.transaction() as connection:
        connection.execute(schema.select())


def _log(guard: Guard) -> DecisionLog:
    assert guard.log, "a server always logs"
    return guard.log


def _logged(guard: Guard, verdict_id: str) -> Row:
    if not (row := next(_log(guard).rows(id=verdict_id), None)):
        raise Problem(404, "not_found", "The log has no verdict with this `id`.")
    return row
