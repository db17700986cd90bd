"""What a coding agent declares about itself. The defaults are the hook format that most of them share."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from guardrail.adapters.hook.client import HOST_VARIABLES, Reply
from guardrail.adapters.hook.invocation import Invocation
from guardrail.errors import GuardrailError

Json = dict[str, Any]
Turn = str | tuple[str, Json]  # of a scripted model: a message, or a tool's name and arguments
Moment = Literal["request", "tool_call", "tool_result", "model_call", "stop"]
SILENCE: Reply = (0, "", "")
FETCHES_A_PAGE = "Get a public web page and read its text. Read-only."


def say(**output: Any) -> Reply:
    return 0, json.dumps(output), ""


def text_in(fields: Json, *keys: str) -> str | None:
    """The first of these fields that holds text."""
    return next((value for value in map(fields.get, keys) if value and isinstance(value, str)), None)


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(content: Any) -> str:
    """Returns the text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (text_in(block, "text") for block in objects_in(content))))


class Host:
    name: str  # of its module here, and of its executable
    title: str

    # Settings
    user_file: str
    project_file: str
    after_install = "Restart {title}"
    workspace_files: tuple[str, ...] = ()  # the settings that may name additional folders, the user's first
    workspace_key: tuple[str, ...] = ()  # the path to that list

    def user_folder(self) -> Path:
        return Path(os.environ.get(HOST_VARIABLES[self.name]) or Path.home() / f".{self.name}")

    def project_folder(self, project: Path) -> Path:
        return project / f".{self.name}"

    def settings_file(self, project: Path | None = None) -> Path:
        return self.project_folder(project) / self.project_file if project else self.user_folder() / self.user_file

    def entry(self, words: list[str], seconds: int, moment: Moment) -> Json:
        """The hook, as the settings list it. On Windows, hosts give the command to PowerShell."""
        invocation = Invocation.in_shell(words, blocks=moment == "tool_call")
        return {"type": "command", **invocation.for_settings(), "timeout": seconds}

    # Tools
    own_tools: tuple[str, ...] = ()  # these plan, ask the user, or start an agent whose calls reach the hook
    schedulers: tuple[str, ...] = ()  # the host later sends their `prompt` as if the user had written it
    shells: Mapping[str, str] = {}  # further tools that run a command, each with the argument that holds it
    notes: tuple[str, ...] = ()  # in the user's folder: the plans, memories and task lists that the agent keeps
    hides_input = False  # whether the agent can type into a running program without an event

    def note_patterns(self, settings: Json) -> list[str]:
        return [(self.user_folder() / pattern).as_posix() for pattern in self.notes]

    def describe(self, tool: str, arguments: Json) -> str | None:
        """Returns a description for a tool whose name alone would mislead the model. Events carry none."""
        return None

    def with_defaults(self, tool: str, arguments: Json) -> Json:
        """The arguments, and those that the tool assumes when they are left out."""
        return arguments

    # Events
    events: Mapping[str, Moment] = {
        "UserPromptSubmit": "request",
        "PreToolUse": "tool_call",
        "PostToolUse": "tool_result",
        "Stop": "stop",
    }
    telltale: str | None = None  # a field that only its events have
    project_variable: str | None = None  # holds the folder where the session began
    reply_field = "last_assistant_message"
    repeats_replies = False  # whether that field begins with the replies that were sent back

    @property
    def call_event(self) -> str:
        return next(event for event, moment in self.events.items() if moment == "tool_call")

    def tool_of(self, fields: Json) -> str:
        """Returns the tool's name. An MCP tool is `mcp__server__tool` in every host, so one policy serves all."""
        return text_in(fields, "tool_name") or ""

    def outcome(self, fields: Json) -> tuple[Any, int | None]:
        """A call's result, and its exit code where the host gives that away."""
        match response := fields.get("tool_response"):
            case {"stdout": str(out), "stderr": str(errors)}:
                return "\n".join(filter(None, (out, errors))), None
        return response, None

    def is_from_the_user(self, prompt: str) -> bool:
        return True

    def is_unattended(self, environment: Mapping[str, str]) -> bool:
        """Whether it is known that a program, and no person, writes its prompts."""
        return False

    def awaits_background_work(self, fields: Json) -> bool:
        """At a stop: whether the host will wake the agent again."""
        return False

    def shown_calls(self, fields: Json) -> list[str]:
        """Before a model call: the ids of the calls whose results the model is about to read."""
        return []

    # Replies
    can_ask = False
    can_skip_prompts = False

    def must_prompt(self, fields: Json) -> bool:
        """Whether the host's own prompt stays, even for a harmless call."""
        return False

    def permit(self, decision: Literal["allow", "ask", "deny"], reason: str) -> Reply:
        output = {"hookEventName": self.call_event, "permissionDecision": decision, "permissionDecisionReason": reason}
        return say(hookSpecificOutput=output)

    def block(self, reason: str) -> Reply:
        """Rejects a prompt, a result or a stop."""
        return say(decision="block", reason=reason)

    def withhold(self, fields: Json, reason: str) -> Reply:
        return self.block(reason)

    def note(self, event: str, text: str) -> Reply:
        return say(hookSpecificOutput={"hookEventName": event, "additionalContext": text})

    # For `guardrail doctor`
    shell_tool = ("Bash", "command")  # as its chat model knows it
    if_ignored = "Look at whether its settings switch hooks off."
    traceless: tuple[str, ...] = ()  # options that keep a run out of the user's history

    def launch(self, url: str, scratch: Path) -> tuple[list[str], dict[str, str]]:
        """The arguments and variables of a headless run on the model at `url`, which may `mkdir` in `scratch`."""
        raise GuardrailError(f"Not proven: {self.title} cannot be run on a scripted model.")

    # For `guardrail replay`
    transcripts: tuple[str, ...] = ()  # patterns for their folders, in the user's folder

    def transcript_folders(self) -> list[Path]:
        return [folder for pattern in self.transcripts for folder in sorted(self.user_folder().glob(pattern))]

    def marks_transcript(self, entry: Json) -> bool:
        """Whether this entry, near a file's start, shows that the file is one of this host's transcripts."""
        return False

    def recorded_calls(self, entries: Iterable[Json], file: Path) -> Iterator[Json]:
        """For each call in a transcript, the fields of its risk step. A tool's name must tell which shell it is."""
        return iter(())
