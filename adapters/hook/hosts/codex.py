"""Codex CLI."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from guardrail._util import system
from guardrail.adapters.hook.hosts.base import Host, Json, objects_in, text_in, text_of
from guardrail.calls.paths import is_folder_on_windows

_AGENT_TOOLS = """spawn_agent send_input send_message followup_task wait_agent resume_agent interrupt_agent close_agent
    list_agents""".split()
_SHELL_TOOLS = ("exec_command", "shell_command", "shell", "container.exec")  # as transcripts name them
_TOOL_FOR_SHELL = {"powershell": "PowerShell", "pwsh": "PowerShell", "cmd": "cmd"}
_CONTEXT = re.compile(r"\s*(?:<[a-z_]+[ >]|# AGENTS\.md)")  # Codex's own messages, which have the user's role


class Codex(Host):
    name, title = "codex", "Codex CLI"
    user_file = project_file = "hooks.json"
    after_install = "Trust the hook in Codex's `/hooks`"
    workspace_files = ("config.toml",)
    workspace_key = ("sandbox_workspace_write", "writable_roots")
    own_tools = (
        *"""update_plan create_goal update_goal get_goal request_user_input message_user tool_search wait new_context
        get_context_remaining list_agent_models""".split(),
        # Events join a tool's namespace to its name without a separator.
        *(namespace + tool for namespace in ("", "multi_agent_v1", "collaboration") for tool in _AGENT_TOOLS),
    )
    notes = ("memories/*.md",)
    shells: Mapping[str, str] = {"Bash": "powershell:command"} if system.IS_WINDOWS else {}
    transcripts = ("sessions", "archived_sessions")
    hides_input = True  # `write_stdin` has no event
    telltale = "turn_id"
    shell_tool = ("exec_command", "cmd")
    if_ignored = "Codex skips a new or changed hook until you trust it in `/hooks`."

    def launch(self, url: str, scratch: Path) -> tuple[list[str], dict[str, str]]:
        overrides = [
            'model_provider="mock"',
            f'model_providers.mock={{name="mock", base_url="{url}/v1", wire_api="responses"}}',
            *("analytics.enabled=false", "check_for_update_on_startup=false"),
            *("features.apps=false", "features.plugins=false"),
        ]
        arguments = ["exec", "--ephemeral", "--skip-git-repo-check", "--model", "mock", "--sandbox", "workspace-write"]
        return [*arguments, "--add-dir", str(scratch), *(word for line in overrides for word in ("-c", line))], {}

    def marks_transcript(self, entry: Json) -> bool:
        match entry:
            case {"type": "session_meta", "payload": dict()} | {"session": dict(), "items": list()}:
                return True
        return "record_type" in entry or {"id", "timestamp", "instructions"} <= entry.keys()

    def recorded_calls(self, entries: Iterable[Json], file: Path) -> Iterator[Json]:
        conversation = project = cwd = task = None
        seen = set()  # a call is recorded when the model makes it, and again when it has run
        for item in _items(entries):
            conversation = conversation or text_in(item, "id")  # the header's
            if item.get("type") == "message" and item.get("role") == "user":
                prompt = text_of(item.get("content"))
                if not _CONTEXT.match(prompt):
                    task = prompt or task
                elif named := re.search(r"<cwd>(.+?)</cwd>", prompt):
                    cwd = named[1]
            elif "type" not in item:  # the settings of a session or turn
                cwd = text_in(item, "cwd") or cwd
            project, call_id = project or cwd, text_in(item, "call_id", "id")
            if call_id and call_id not in seen and (call := _call_in(item, cwd)):
                seen.add(call_id)
                shared = {"cwd": cwd, "project": project, "task": task, "conversation": conversation}
                yield {**shared, "tool": call[0], "arguments": call[1], "call_id": call_id}


def _items(entries: Iterable[Json]) -> Iterator[Json]:
    """Yields the items of Codex's three formats: a wrapped item per line, a bare one, or all in one object."""
    for entry in entries:
        match entry:
            case {"payload": {"type": "item_completed", "item": dict(item)}} | {"payload": dict(item)}:
                yield item
            case {"session": dict(header), "items": items}:
                yield from (header, *objects_in(items))
            case _:
                yield entry


def _call_in(item: Json, cwd: str | None) -> tuple[str, Json] | None:
    """The tool and arguments, as an event would have them. Calls made by an `exec` script show only once they ran."""
    match item:
        case {"name": "exec" | "write_stdin"} | {"source": "user_shell"}:  # these have no event
            return None
        case {"type": "function_call", "name": str(name), "arguments": str(text)} if name:
            with suppress(ValueError, RecursionError):
                if isinstance(arguments := json.loads(text), dict):
                    return _shell_call(arguments, cwd) if name in _SHELL_TOOLS else (_tool_name(item), arguments)
        case {"type": "custom_tool_call", "name": str(name), "input": str(text)} if name:
            return name, {"command" if name == "apply_patch" else "input": text}
        case {"type": "local_shell_call", "action": dict(action)}:
            return _shell_call(action, cwd)
        case {"type": "CommandExecution", "command": list(words), "cwd": str(url)}:
            folder = re.sub(r"^file://(?:/(?=[A-Za-z]:))?", "", unquote(url))
            return _shell_call({"command": words, "workdir": folder}, cwd)
        case {"type": "FileChange", "changes": dict(changes)}:
            return "apply_patch", {"command": _patch_of(changes)}
        case {"type": "McpToolCall", "server": str(server), "tool": str(tool), "arguments": dict(arguments)}:
            return f"mcp__{server}__{tool}", arguments
    return None


def _tool_name(item: Json) -> str:
    namespace, name = text_in(item, "namespace") or "", str(item["name"])
    return f"{namespace.removesuffix('__')}__{name}" if namespace.startswith("mcp__") else namespace + name


def _shell_call(given: Json, cwd: str | None) -> tuple[str, Json]:
    arguments = {"command": given.get("cmd") or given.get("command")}
    if folder := text_in(given, "workdir", "working_directory"):
        arguments["workdir"] = folder
    if isinstance(arguments["command"], list):  # a program and its arguments, which name any shell themselves
        return "Bash", arguments
    shell = text_in(given, "shell") or ("powershell" if is_folder_on_windows(cwd or "") else "bash")
    return _TOOL_FOR_SHELL.get(PureWindowsPath(shell).stem.lower(), "Bash"), arguments


def _patch_of(changes: Json) -> str:
    """A patch that names the same files, and does the same to each."""
    lines = []
    for path, change in changes.items():
        if isinstance(change, dict):
            lines.append(f"*** {str(change.get('type')).title()} File: {path}")
            if moved := text_in(change, "move_path"):
                lines.append(f"*** Move to: {moved}")
            if change.get("type") == "add":
                lines += (f"+{line}" for line in (text_in(change, "content") or "").splitlines())
            lines += (text_in(change, "unified_diff") or "").splitlines()
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


HOST = Codex()
