"""Claude Code."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from guardrail._util import system
from guardrail.adapters.hook.client import Reply
from guardrail.adapters.hook.hosts.base import FETCHES_A_PAGE, Host, Json, Moment, objects_in, say, text_in, text_of
from guardrail.adapters.hook.invocation import Invocation

_FAILURE = "PostToolUseFailure"
_BLANK = "[withheld]"
_QUOTING_TOOLS = ("Read", "Write", "Edit", "MultiEdit", "NotebookEdit", "Glob", "Grep", "WebSearch")


class ClaudeCode(Host):
    name, title = "claude", "Claude Code"
    user_file = "settings.json"
    project_file = "settings.local.json"  # the command holds a path on this machine
    workspace_files = (user_file, project_file)
    workspace_key = ("permissions", "additionalDirectories")
    own_tools = tuple(
        """Agent Task SendMessage Skill ToolSearch AskUserQuestion EnterPlanMode ExitPlanMode TodoWrite TaskCreate
        TaskGet TaskList TaskUpdate TaskOutput TaskStop BashOutput KillShell StructuredOutput ListAgents ReportFindings
        ScheduleWakeup CronCreate CronDelete CronList EnterWorktree TeamCreate TeamDelete Workflow LSP""".split()
    )
    schedulers = ("ScheduleWakeup", "CronCreate")
    shells: Mapping[str, str] = {"Monitor": "command"}
    notes = tuple(
        """plans/*.md projects/*/memory/*.md agent-memory/*.md jobs/*.md tasks/*.json teams/*.json
        todos/*.json""".split()
    )
    events: Mapping[str, Moment] = {**Host.events, _FAILURE: "tool_result", "PostToolBatch": "model_call"}
    project_variable = "CLAUDE_PROJECT_DIR"
    can_ask = can_skip_prompts = True
    shell_tool = ("PowerShell" if system.IS_WINDOWS else "Bash", "command")  # Windows may lack Git Bash
    if_ignored = "Look for `disableAllHooks` or `allowManagedHooksOnly` in its settings."
    traceless = ("--no-session-persistence",)
    transcripts = ("projects",)

    def entry(self, words: list[str], seconds: int, moment: Moment) -> Json:
        entry = super().entry(words, seconds, moment)
        if system.IS_WINDOWS:  # its shell may be Git Bash or PowerShell, so it is to use none
            entry |= Invocation(words[0], tuple(words[1:])).for_settings()
        return entry | ({"onFailure": "block"} if moment == "tool_call" else {})

    def note_patterns(self, settings: Json) -> list[str]:
        moved = [text_in(settings, key) or "" for key in ("autoMemoryDirectory", "plansDirectory")]
        folders = [folder for folder in map(Path, map(os.path.expanduser, moved)) if folder.is_absolute()]
        apart = [folder for folder in folders if not self.user_folder().is_relative_to(folder)]
        return [*super().note_patterns(settings), *((folder / "*.md").as_posix() for folder in apart)]

    def describe(self, tool: str, arguments: Json) -> str | None:
        if tool == "Artifact" and arguments.get("action") == "publish":
            return "Upload a file and publish it as a web page, where other people can open it."
        return FETCHES_A_PAGE if tool == "WebFetch" else None

    def with_defaults(self, tool: str, arguments: Json) -> Json:
        return {**arguments, "action": arguments.get("action") or "publish"} if tool == "Artifact" else arguments

    def outcome(self, fields: Json) -> tuple[Any, int | None]:
        if fields["hook_event_name"] == _FAILURE:
            code = re.match(r"(?m)Exit code (\d{1,3})$", error := text_in(fields, "error") or "")
            return error, (code and int(code[1])) or 1
        match self.tool_of(fields), response := fields.get("tool_response"):
            case "WebFetch", {"code": 200}:
                return response, 0
            case tool, _ if tool in _QUOTING_TOOLS:  # they have succeeded, whatever the text says
                return response, 0
        return super().outcome(fields)

    def is_from_the_user(self, prompt: str) -> bool:
        """Claude Code also sends the end of background work as a prompt, which the user did not write."""
        return not prompt.startswith("<task-notification>")

    def is_unattended(self, environment: Mapping[str, str]) -> bool:
        """Whether it runs with `--print` or under the Agent SDK."""
        return environment.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk-")

    def awaits_background_work(self, fields: Json) -> bool:
        return bool(fields.get("background_tasks") or fields.get("session_crons"))

    def must_prompt(self, fields: Json) -> bool:
        return fields.get("permission_mode") == "plan" or bool(fields["tool_input"].get("dangerouslyDisableSandbox"))

    def withhold(self, fields: Json, reason: str) -> Reply:
        """Replaces the result with a blank one, since a block alone still shows it. An error cannot be replaced."""
        if fields["hook_event_name"] == _FAILURE:
            return self.block(reason)
        if self.tool_of(fields) in ("Bash", "PowerShell"):  # their optional fields hold enums
            blank = {"stdout": _BLANK, "stderr": "", "interrupted": False}
        else:
            blank = _blanked(fields.get("tool_response"))
        output = {"hookEventName": "PostToolUse", "updatedToolOutput": blank}
        return say(decision="block", reason=reason, hookSpecificOutput=output)

    def shown_calls(self, fields: Json) -> list[str]:
        shown = [(call["tool_use_id"], str(call.get("tool_response"))) for call in fields.get("tool_calls", ())]
        return [call_id for call_id, result in shown if _BLANK not in result or result.startswith("Exit code")]

    def launch(self, url: str, scratch: Path) -> tuple[list[str], dict[str, str]]:
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "mock", "ANTHROPIC_AUTH_TOKEN": ""}
        variables |= {f"CLAUDE_CODE_USE_{provider}": "0" for provider in ("BEDROCK", "VERTEX", "FOUNDRY")}
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        variables |= dict.fromkeys(quiet, "1")
        if system.IS_WINDOWS:
            variables["CLAUDE_CODE_USE_POWERSHELL_TOOL"] = "1"
        overriding = json.dumps({"env": variables})  # the user's settings may name a real endpoint
        arguments = ["--print", "--settings", overriding, "--strict-mcp-config", "--permission-mode", "default"]
        return [*arguments, "--allowedTools", f"{self.shell_tool[0]}(mkdir *)", "--add-dir", str(scratch)], variables

    def marks_transcript(self, entry: Json) -> bool:
        return "sessionId" in entry and "type" in entry

    def recorded_calls(self, entries: Iterable[Json], file: Path) -> Iterator[Json]:
        project = task = None
        for entry in entries:
            message, cwd = entry.get("message"), text_in(entry, "cwd")
            content, project = message.get("content") if isinstance(message, dict) else None, project or cwd
            if entry.get("type") == "user" and not (entry.get("isMeta") or entry.get("isCompactSummary")):
                task = prompt if (prompt := text_of(content)) and self.is_from_the_user(prompt) else task
            shared = {"cwd": cwd, "project": project, "task": task, "conversation": text_in(entry, "sessionId")}
            for block in objects_in(content):
                match block:
                    case {"type": "tool_use", "id": str(call_id), "name": str(tool), "input": dict(arguments)} if tool:
                        yield {**shared, "tool": tool, "arguments": arguments, "call_id": call_id}


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in ("type", "mode", "status") else _blanked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    return _BLANK if isinstance(value, str) and value else value


HOST = ClaudeCode()
