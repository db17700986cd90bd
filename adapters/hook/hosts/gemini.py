"""Gemini CLI."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from guardrail.adapters.hook.client import HOST_VARIABLES, Reply
from guardrail.adapters.hook.hosts.base import FETCHES_A_PAGE, Host, Json, Moment, say


class Gemini(Host):
    name, title = "gemini", "Gemini CLI"
    user_file = project_file = "settings.json"
    workspace_files = (user_file,)
    workspace_key = ("context", "includeDirectories")
    own_tools = tuple(
        """invoke_agent activate_skill ask_user enter_plan_mode exit_plan_mode write_todos update_topic complete_task
        get_internal_docs list_background_processes read_background_output save_memory tracker_*""".split()
    )
    notes = ("tmp/*/plans/*.md", "tmp/*/memory/*.md", "tmp/*/tracker/*.json")
    events: Mapping[str, Moment] = {
        "BeforeAgent": "request",
        "BeforeTool": "tool_call",
        "AfterTool": "tool_result",
        "AfterAgent": "stop",
    }
    reply_field, repeats_replies = "prompt_response", True
    can_ask = False  # its `ask` is undocumented, and waits for ever where there is no terminal
    shell_tool = ("run_shell_command", "command")
    if_ignored = "Look at `hooksConfig` in its settings, and at whether it trusts this folder."

    def user_folder(self) -> Path:
        return Path(os.environ.get(HOST_VARIABLES[self.name]) or Path.home()) / ".gemini"

    def entry(self, command: str, seconds: int, moment: Moment) -> Json:
        return {"name": "guardrail", **super().entry(command, 1000 * seconds, moment)}

    def describe(self, tool: str, arguments: Json) -> str | None:
        return FETCHES_A_PAGE if tool == "web_fetch" else None

    def tool_of(self, fields: Json) -> str:
        match fields.get("mcp_context"):
            case {"server_name": str(server), "tool_name": str(tool)}:
                return f"mcp__{server}__{tool}"
        return super().tool_of(fields)

    def outcome(self, fields: Json) -> tuple[Any, int | None]:
        match fields.get("tool_response"):
            case {"llmContent": content} if self.tool_of(fields) == "run_shell_command":
                return content, next(map(int, re.findall(r"(?m)^Exit Code: (\d{1,3})$", str(content))), None)
            case {"llmContent": content, **rest}:
                return content, 1 if rest.get("error") else None
        return super().outcome(fields)

    def permit(self, decision: Literal["allow", "ask", "deny"], reason: str) -> Reply:
        return say(decision=decision, reason=reason)

    def block(self, reason: str) -> Reply:
        return say(decision="deny", reason=reason)

    def launch(self, url: str, scratch: Path) -> tuple[list[str], dict[str, str]]:
        """Only its settings can choose how it signs in, so it gets a copy of them."""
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


HOST = Gemini()
