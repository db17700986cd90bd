"""A host's event, in the guard's terms."""

import json
import re
from dataclasses import dataclass
from typing import Any

from guardrail.adapters.hook.client import MAX_EVENT_BYTES, Reply
from guardrail.adapters.hook.hosts import CLAUDE, CODEX, GEMINI, HOSTS, SILENCE, Host, Moment, say
from guardrail.errors import StepError

# Events do not describe their tool, and these names alone leave the model in doubt.
DESCRIPTIONS = dict.fromkeys(("WebFetch", "web_fetch"), "Get a public web page and read its text. Read-only.")
_EXIT_CODE = re.compile(r"(?m)(?:\AExit code|^Exit Code:) (\d{1,3})$")
_QUOTING_TOOLS = ("Read", "Write", "Edit", "MultiEdit", "NotebookEdit", "Glob", "Grep", "WebSearch")


@dataclass(frozen=True)
class Event:
    host: Host
    name: str
    fields: dict[str, Any]

    @property
    def moment(self) -> Moment | None:
        return self.host.events.get(self.name)

    def text(self, *keys: str) -> str | None:
        """The first of these fields that holds text."""
        return next((value for value in map(self.fields.get, keys) if value and isinstance(value, str)), None)

    @property
    def tool(self) -> str:
        """An MCP tool has the same name in every host, so that one policy serves all."""
        match self.fields.get("mcp_context"):
            case {"server_name": str(server), "tool_name": str(tool)}:
                return f"mcp__{server}__{tool}"
        return self.text("tool_name") or ""

    @property
    def arguments(self) -> Any:
        return self.fields.get("tool_input")

    @property
    def awaits_background_work(self) -> bool:
        """At a stop: the host will wake the agent again."""
        return bool(self.fields.get("background_tasks") or self.fields.get("session_crons"))

    @property
    def outcome(self) -> tuple[Any, int | None]:
        """A call's result, and its exit code where the host gives that away."""
        if self.name == "PostToolUseFailure":
            error = self.text("error") or ""
            return error, _exit_code_in(error) or 1
        match response := self.fields.get("tool_response"):
            case {"stdout": str(out), "stderr": str(errors)}:
                return "\n".join(filter(None, (out, errors))), None
            case {"code": 200} if self.tool == "WebFetch":
                return response, 0
            case {"llmContent": content} if self.tool == "run_shell_command":
                return content, _exit_code_in(str(content))
            case {"llmContent": content, **rest}:
                return content, 1 if rest.get("error") else None
        if self.host is CLAUDE and self.tool in _QUOTING_TOOLS:  # they have succeeded, whatever the text says
            return response, 0
        return response, None


def is_from_the_user(prompt: str) -> bool:
    """Claude Code also reports the end of background work as a prompt."""
    return not prompt.startswith("<task-notification>")


def parse_event(content: bytes, host_name: str | None) -> Event:
    if len(content) > MAX_EVENT_BYTES:
        raise StepError(f"it has more than {MAX_EVENT_BYTES:,} bytes")
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StepError(f"it is not JSON ({getattr(error, 'msg', type(error).__name__)})") from None
    if not isinstance(fields, dict) or not isinstance(name := fields.get("hook_event_name"), str):
        raise StepError("it is not a JSON object with a `hook_event_name`")
    if name in GEMINI.events:  # Gemini can take over Claude Code's settings, command and all
        host = GEMINI
    elif host_name in (CLAUDE.name, CODEX.name):
        host = HOSTS[host_name]
    else:
        host = CODEX if "turn_id" in fields else CLAUDE
    event = Event(host, name, fields)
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


def _exit_code_in(text: str) -> int | None:
    return next(map(int, _EXIT_CODE.findall(text)), None)
