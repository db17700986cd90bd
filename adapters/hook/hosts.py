"""What differs between the hosts: their names for events, their settings and their replies."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from guardrail.adapters.hook.client import Reply

Moment = Literal["request", "tool_call", "tool_result", "stop"]
SILENCE: Reply = (0, "", "")
NOTE_TOOLS = {"Write": ">", "Edit": ">>"}  # and what rules know them as


def say(**output: Any) -> Reply:
    return 0, json.dumps(output), ""


@dataclass(frozen=True)
class Host:
    """Claude Code's format, which Codex shares."""

    name: str  # also the program's
    title: str
    events: dict[str, Moment]
    folder_variable: str  # moves the user's settings
    user_file: str
    project_file: str
    can_ask: bool
    own_tools: tuple[str, ...]  # these plan, ask the user, or start an agent whose calls reach the hook in their turn
    notes: tuple[str, ...] = ()  # in the user's folder: the plans and memories that the host has its agent write

    @property
    def call_event(self) -> str:
        return next(event for event, moment in self.events.items() if moment == "tool_call")

    def user_folder(self) -> Path:
        return Path(os.environ.get(self.folder_variable) or Path.home() / f".{self.name}")

    def note_patterns(self) -> list[str]:
        return [str(self.user_folder() / pattern) for pattern in self.notes]

    def settings_file(self, project: Path | None = None) -> Path:
        return project / f".{self.name}" / self.project_file if project else self.user_folder() / self.user_file

    def entry(self, command: str, seconds: int, moment: Moment) -> dict[str, Any]:
        """The hook, as the settings list it."""
        blocking = {"onFailure": "block"} if moment == "tool_call" and self.name == "claude" else {}
        return {"type": "command", "command": command, "timeout": seconds, **blocking}

    def permit(self, decision: Literal["allow", "ask", "deny"], reason: str) -> Reply:
        output = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
        return say(hookSpecificOutput=output)

    def block(self, reason: str) -> Reply:
        """Rejects a prompt, a result or a stop."""
        return say(decision="block", reason=reason)

    def withhold(self, event: str, response: Any, reason: str) -> Reply:
        """Claude Code shows a blocked result all the same, unless one of the same shape takes its place."""
        if self.name != "claude" or event != "PostToolUse":
            return self.block(reason)
        output = {"hookEventName": event, "updatedToolOutput": _blanked(response)}
        return say(decision="block", reason=reason, hookSpecificOutput=output)

    def note(self, event: str, text: str) -> Reply:
        return say(hookSpecificOutput={"hookEventName": event, "additionalContext": text})


class Gemini(Host):
    def user_folder(self) -> Path:
        return Path(os.environ.get(self.folder_variable) or Path.home()) / ".gemini"

    def entry(self, command: str, seconds: int, moment: Moment) -> dict[str, Any]:
        return {"name": "guardrail", **super().entry(command, 1000 * seconds, moment)}

    def permit(self, decision: Literal["allow", "ask", "deny"], reason: str) -> Reply:
        return say(decision=decision, reason=reason)

    def block(self, reason: str) -> Reply:
        return say(decision="deny", reason=reason)


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in ("type", "mode", "status") else _blanked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    return "[withheld]" if isinstance(value, str) and value else value


_SHARED_EVENTS: dict[str, Moment] = {
    "UserPromptSubmit": "request",
    "PreToolUse": "tool_call",
    "PostToolUse": "tool_result",
    "Stop": "stop",
}
CLAUDE = Host(
    name="claude",
    title="Claude Code",
    events={**_SHARED_EVENTS, "PostToolUseFailure": "tool_result"},
    folder_variable="CLAUDE_CONFIG_DIR",
    user_file="settings.json",
    project_file="settings.local.json",  # the command holds a path on this machine
    can_ask=True,
    own_tools=tuple(
        """Agent Task SendMessage Skill ToolSearch AskUserQuestion EnterPlanMode ExitPlanMode TodoWrite TaskCreate
        TaskGet TaskList TaskUpdate TaskOutput TaskStop BashOutput KillShell StructuredOutput ListAgents ReportFindings
        ScheduleWakeup CronCreate CronDelete CronList EnterWorktree""".split()
    ),
    notes=("plans/*.md", "projects/*/memory/*.md"),
)
CODEX = Host(
    name="codex",
    title="Codex CLI",
    events=_SHARED_EVENTS,
    folder_variable="CODEX_HOME",
    user_file="hooks.json",
    project_file="hooks.json",
    can_ask=False,
    own_tools=tuple(
        """update_plan request_user_input tool_search spawn_agent send_input wait_agent resume_agent
        close_agent message_user list_agent_models""".split()
    ),
)
GEMINI: Host = Gemini(
    name="gemini",
    title="Gemini CLI",
    events={"BeforeAgent": "request", "BeforeTool": "tool_call", "AfterTool": "tool_result", "AfterAgent": "stop"},
    folder_variable="GEMINI_CLI_HOME",
    user_file="settings.json",
    project_file="settings.json",
    can_ask=False,  # its `ask` is undocumented, and waits for ever where there is no terminal
    own_tools=tuple(
        """invoke_agent activate_skill ask_user enter_plan_mode exit_plan_mode write_todos update_topic complete_task
        get_internal_docs list_background_processes read_background_output tracker_*""".split()
    ),
)
HOSTS = {host.name: host for host in (CLAUDE, CODEX, GEMINI)}
