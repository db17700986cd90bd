"""The inbox, for the tools with which people answer asks."""

from typing import Any

from pydantic import BaseModel, Field

from guardrail.escalation.inbox import Ask, Reply
from guardrail.guard import Guard

_MOST_LISTED = 1000


class Listing(BaseModel):
    asks: list[Ask] = Field(description=f"The oldest {_MOST_LISTED:,} at most.")


def list_asks(guard: Guard, body: None) -> dict[str, Any]:
    """List the asks that wait in the inbox."""
    return Listing(asks=guard.inbox.waiting(most=_MOST_LISTED)).model_dump(mode="json")


def answer_ask(guard: Guard, body: Any) -> dict[str, Any]:
    """Answer an ask in the inbox. The first answer counts."""
    return guard.inbox.take(Reply.model_validate(body)).model_dump(mode="json")
