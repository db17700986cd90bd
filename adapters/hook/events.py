"""A host's event, in the guard's terms."""

import json
from dataclasses import dataclass
from typing import Any

from guardrail.adapters.hook.client import MAX_EVENT_BYTES, Reply
from guardrail.adapters.hook.hosts import DEFAULT_HOST, HOSTS
from guardrail.adapters.hook.hosts.base import SILENCE, Host, Moment, say, text_in
from guardrail.errors import StepError


@dataclass(frozen=True)
class Event:
    host: Host
    name: str
    fields: dict[str, Any]

    @property
    def moment(self) -> Moment | None:
        return self.host.events.get(self.name)

    def text(self, *keys: str) -> str | None:
        return text_in(self.fields, *keys)

    @property
    def tool(self) -> str:
        return self.host.tool_of(self.fields)

    @property
    def arguments(self) -> Any:
        given = self.fields.get("tool_input")
        return self.host.with_defaults(self.tool, given) if isinstance(given, dict) else given


def parse_event(content: bytes, host_name: str | None) -> Event:
    if len(content) > MAX_EVENT_BYTES:
        raise StepError(f"it has more than {MAX_EVENT_BYTES:,} bytes")
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StepError(f"it is not JSON ({getattr(error, 'msg', type(error).__name__)})") from None
    if not isinstance(fields, dict) or not isinstance(name := fields.get("hook_event_name"), str):
        raise StepError("it is not a JSON object with a `hook_event_name`")
    event = Event(_sender(name, fields, host_name), name, fields)
    if event.moment == "tool_call" and not (event.tool and isinstance(event.arguments, dict)):
        raise StepError("it needs a `tool_name`, and an object as its `tool_input`")
    return event


def failure(content: bytes, host_name: str | None, cause: str) -> Reply:
    """The safe reply when the guard has no verdict. Exit code 2 blocks a call in every host."""
    try:
        event = parse_event(content, host_name)
    except StepError as error:
        return 2, "", f"Guardrail cannot read the event on standard input: {error}. See `guardrail hook --help`.\n"
    if event.moment == "tool_call":
        return event.host.permit(
            "ask" if event.host.can_ask else "deny", f"Guardrail could not judge this call. {cause}"
        )
    return say(systemMessage=f"Guardrail skipped {event.name}. {cause}") if event.moment else SILENCE


def _sender(event: str, fields: dict[str, Any], named: str | None) -> Host:
    """Tells which host sent an event. Its name outranks `--host`, since a host can import another's settings."""
    senders = [host for host in HOSTS.values() if event in host.events] or [DEFAULT_HOST]
    return max(senders, key=lambda host: (host.name == named, host.telltale in fields))
