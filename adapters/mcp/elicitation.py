"""The question that a person is asked through the client, and their answer."""

from guardrail._util.text import as_text, printable
from guardrail.adapters.mcp.peer import Json, inside
from guardrail.escalation.person import DO_NOT_RETRY

NOBODY_TO_ASK = f"This MCP client cannot ask a person. {DO_NOT_RETRY}"
NO_ANSWER = f"The person did not answer. {DO_NOT_RETRY}"

_LONGEST_SHOWN = 10_000
# A client may accept a form that has no fields without showing it.
_FORM = {"type": "object", "properties": {"allow": {"type": "boolean", "title": "Allow this call", "default": True}}}


def request(params: Json, reason: str) -> Json:
    call = f"{params['name']} {as_text(inside(params, 'arguments'))}"
    rest = f" ... and {len(call) - _LONGEST_SHOWN:,} more characters" if len(call) > _LONGEST_SHOWN else ""
    message = f"Guardrail: allow this call?\n\n{printable(call[:_LONGEST_SHOWN])}{rest}\n\n{printable(reason)}"
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": _FORM}}


def consent(answer: Json) -> bool | None:
    """Reads a person's yes or no. A dismissed question gives None, since that is not a no."""
    if answer.get("action") == "accept":
        return all(value is True for value in inside(answer, "content").values())
    return False if answer.get("action") == "decline" else None
