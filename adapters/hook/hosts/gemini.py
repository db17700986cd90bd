"""Gemini CLI."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal

from guardrail._util import system
from guardrail.adapters.hook.client import HOST_VARIABLES, Reply
from guardrail.adapters.hook.hosts.base import FETCHES_A_PAGE, Host, Json, Moment, objects_in, say, text_in, text_of
from guardrail.calls.paths import is_folder_on_windows

_SHELL = "run_shell_command"
_MCP_TITLE = re.compile(r"(?P<tool>\S+) \((?P<server>.+) MCP Server\)")


class Gemini(Host):
    name, title = "gemini", "Gemini CLI"
    user_file = project_file = "settings.json"
    workspace_files = (user_file,)
    workspace_key = ("context", "includeDirectories")
    own_tools = tuple(
        """invoke_agent activate_skill ask_user enter_plan_mode exit_plan_mode write_todos update_topic complete_task
        get_internal_docs list_background_processes read_background_output save_memory tracker_*""".split()
    )
    shells: Mapping[str, str] = {_SHELL: "powershell:command"} if system.IS_WINDOWS else {}
    transcripts = ("tmp/*/chats",)
    notes = ("tmp/*/plans/*.md", "tmp/*/memory/*.md", "tmp/*/tracker/*.json")
    events: Mapping[str, Moment] = {
        "BeforeAgent": "request",
        "BeforeTool": "tool_call",
        "AfterTool": "tool_result",
        "AfterAgent": "stop",
    }
    reply_field, repeats_replies = "prompt_response", True
    can_ask = False  # its `ask` is undocumented, and waits for ever where there is no terminal
    shell_tool = (_SHELL, "command")
    if_ignored = "Look at `hooksConfig` in its settings, and at whether it trusts this folder."

    def user_folder(self) -> Path:
        return Path(os.environ.get(HOST_VARIABLES[self.name]) or Path.home()) / ".gemini"

    def entry(self, words: list[str], seconds: int, moment: Moment) -> Json:
        return {"name": "guardrail", **super().entry(words, 1000 * seconds, moment)}

    def describe(self, tool: str, arguments: Json) -> str | None:
        return FETCHES_A_PAGE if tool == "web_fetch" else None

    def tool_of(self, fields: Json) -> str:
        match fields.get("mcp_context"):
            case {"server_name": str(server), "tool_name": str(tool)}:
                return f"mcp__{server}__{tool}"
        return super().tool_of(fields)

    def outcome(self, fields: Json) -> tuple[Any, int | None]:
        match fields.get("tool_response"):
            case {"llmContent": content} if self.tool_of(fields) == _SHELL:
                return content, next(map(int, re.findall(r"(?m)^Exit Code: (\d{1,3})$", str(content))), None)
            case {"llmContent": content, **rest}:
                return content, 1 if rest.get("error") else None
        return super().outcome(fields)

    def permit(self, decision: Literal["allow", "ask", "deny"], reason: str) -> Reply:
        return say(decision=decision, reason=reason)

    def block(self, reason: str) -> Reply:
        return say(decision="deny", reason=reason)

    def launch(self, url: str, scratch: Path) -> tuple[list[str], dict[str, str]]:
        """Only Gemini's settings can choose how it signs in, so the run gets an edited copy of them."""
        from guardrail.adapters.hook import settings

        own = settings.read(self.settings_file())
        own["security"] = {**own.get("security", {}), "auth": {"selectedType": "gemini-api-key"}}
        own |= {"privacy": {"usageStatisticsEnabled": False}, "telemetry": {"enabled": False}, "mcpServers": {}}
        own["general"] = {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}
        self.project_folder(scratch).mkdir(exist_ok=True)
        self.settings_file(scratch).write_text(json.dumps(own), encoding="utf-8")
        variables = {"GEMINI_CLI_HOME": str(scratch), "GEMINI_API_KEY": "mock", "GOOGLE_GEMINI_BASE_URL": url}
        variables["GEMINI_CLI_TRUSTED_FOLDERS_PATH"] = str(self.user_folder() / "trustedFolders.json")
        return ["--model", "mock", "--approval-mode", "yolo", "--include-directories", str(scratch)], variables

    def marks_transcript(self, entry: Json) -> bool:
        return "sessionId" in entry and "projectHash" in entry

    def recorded_calls(self, entries: Iterable[Json], file: Path) -> Iterator[Json]:
        """A transcript is a header and then a message to a line. An older one is a header that holds its messages."""
        header: Json = {}
        calls: dict[str, Json] = {}  # a message is written again whenever its calls advance
        task = None
        for entry in entries:
            header = header or entry
            update = entry["$set"] if isinstance(entry.get("$set"), dict) else entry
            for message in objects_in(update.get("messages")) or [entry]:
                prompt = text_of(message.get("content")) if message.get("type") == "user" else ""
                task = prompt if prompt and not prompt.startswith("<session_context>") else task
                for call in objects_in(message.get("toolCalls")):
                    match call:
                        case {"id": str(call_id), "name": str(tool), "args": dict(arguments)} if tool:
                            if mcp := _MCP_TITLE.fullmatch(text_in(call, "displayName") or ""):
                                tool = f"mcp__{mcp['server']}__{mcp['tool']}"
                            calls.setdefault(call_id, {"call_id": call_id, "tool": tool, "task": task})
                            calls[call_id]["arguments"] = arguments
        folder = _project_of(file, text_in(header, "projectHash"), calls.values())
        for call in calls.values():
            tool = "PowerShell" if call["tool"] == _SHELL and is_folder_on_windows(folder or "") else call["tool"]
            yield call | {"tool": tool, "cwd": folder, "project": folder, "conversation": text_in(header, "sessionId")}


def _project_of(file: Path, hashed: str | None, calls: Iterable[Json]) -> str | None:
    """A transcript has only a hash of its project's path. Newer versions keep the path in a file above it."""
    for folder in file.absolute().parents[1:3]:  # a subagent's transcript is one level deeper
        with suppress(OSError, ValueError):
            return (folder / ".project_root").read_text("utf-8").strip()
    candidates = [os.getcwd()]
    for call in calls:
        if named := text_in(call["arguments"], "file_path", "absolute_path", "dir_path", "path"):
            path = PureWindowsPath(named) if is_folder_on_windows(named) else PurePosixPath(named)
            candidates += map(str, (path, *path.parents))
    return next((path for path in candidates if sha256(path.encode(errors="replace")).hexdigest() == hashed), None)


HOST = Gemini()
