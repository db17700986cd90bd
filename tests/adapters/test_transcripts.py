"""Reading the coding agents' own transcripts."""

import json
from hashlib import sha256

import pytest
import zstandard
from conftest import bash
from systems import set_home

from guardrail.adapters.hook.transcripts import read_steps

NOTIFICATION = "<task-notification>\n<status>completed</status>\n</task-notification>"
FORCE = "git push --force"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    set_home(monkeypatch, tmp_path / "user")
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "CI"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "user"


def save(file, *entries):
    """A `.json` file holds one object, over several lines."""
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{json.dumps(entry, indent=2 if file.suffix == '.json' else None)}\n".encode() for entry in entries]
    file.write_bytes(b"".join(map(zstandard.compress, lines) if file.suffix == ".zst" else lines))
    return file


def calls(path=None):
    return [(step["tool"], step["arguments"]) for step in read_steps(path)]


def settings(path=None):
    return {(step["conversation"], step["cwd"], step["task"]) for step in read_steps(path)}


def test_claude_codes_yield_each_call_once_with_its_task(tmp_path, monkeypatch):
    def entry(kind, content, cwd="/p", **fields):
        return json.dumps({"type": kind, "sessionId": "s", "cwd": cwd, "message": {"content": content}, **fields})

    def use(call_id, name="Bash"):
        arguments = {"file_path": f"{tmp_path}/claude/plans/a.md"} if name == "Write" else {"command": "ls"}
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    lines = [
        *('{"type": "summary"}', entry("user", "Tidy up"), entry("user", "A hook's note", isMeta=True), "", "[1]"),
        entry("user", NOTIFICATION),
        entry("assistant", [use("a"), use("b", "TodoWrite"), use("p", "Write"), {"type": "tool_use"}, 3]),
        *(entry("user", [{"type": "tool_result", "content": "ok"}]), entry("assistant", [use("c")], "/p/src"), '{"ty'),
    ]
    (folder := tmp_path / "claude/projects/p").mkdir(parents=True)
    for name in ("first", "resumed"):
        (folder / f"{name}.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (export := folder / "steps.jsonl").write_text(json.dumps(bash("ls")))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    for path in (None, folder, folder / "first.jsonl"):
        found = [(step["call_id"], step["cwd"], step["project"], step["task"]) for step in read_steps(path)]
        assert found == [("a", "/p", "/p", "Tidy up"), ("c", "/p/src", "/p", "Tidy up")]
    assert [read_steps(path) for path in (export, tmp_path / "project", tmp_path / "missing")] == [None] * 3


def said(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def function(name, arguments, **fields):
    return {"type": "function_call", "name": name, "arguments": json.dumps(arguments), "call_id": name, **fields}


def rollout(cwd, *items):
    header = {"type": "session_meta", "payload": {"id": "s", "cwd": cwd}}
    return header, *({"type": "response_item", "payload": item} for item in items)


def completed(kind, name, **fields):
    return {"type": "item_completed", "item": {"type": kind, "id": name, **fields}}


@pytest.mark.parametrize("name", ["sessions/2027/01/02/rollout-a.jsonl", "archived_sessions/rollout-a.jsonl.zst"])
def test_codex_calls_have_the_names_that_its_events_use(user, name):
    patch = "*** Begin Patch\n*** Delete File: a.txt\n*** End Patch"
    items = [
        *(said("Tidy up"), said("<environment_context></environment_context>"), said("# AGENTS.md instructions")),
        function("exec_command", {"cmd": "ls", "workdir": "/p/src", "yield_time_ms": 5}),
        completed("CommandExecution", "exec_command", command=["bash", "-lc", "ls"], cwd="file:///p/src"),
        {"type": "custom_tool_call", "name": "apply_patch", "input": patch, "call_id": "patch"},
        *(
            function("update_plan", {}),
            function("write_stdin", {}),
            function("wait_agent", {}, namespace="collaboration"),
        ),
        function("query", {"sql": "select 1"}, namespace="mcp__db"),
        {"type": "function_call", "name": "shell", "arguments": "{", "call_id": "cut off"},
        {"type": "custom_tool_call", "name": "exec", "input": "await tools.exec_command({})", "call_id": "script"},
        completed("CommandExecution", "1", command=["bash", "-lc", "pwd"], cwd="file:///p/a%20b"),
        completed("CommandExecution", "2", command=["bash", "-lc", FORCE], cwd="file:///p", source="user_shell"),
        completed("FileChange", "3", changes={"a.txt": {"type": "delete"}}),
    ]
    save(user / ".codex" / name, *rollout("/p", *items))
    assert calls() == [
        ("Bash", {"command": "ls", "workdir": "/p/src"}),
        ("apply_patch", {"command": patch}),
        ("mcp__db__query", {"sql": "select 1"}),
        ("Bash", {"command": ["bash", "-lc", "pwd"], "workdir": "/p/a b"}),
        ("apply_patch", {"command": patch}),
    ]
    assert settings() == {("s", "/p", "Tidy up")}


def test_older_codex_transcripts(tmp_path):
    header, arguments = {"id": "s", "timestamp": "", "instructions": None}, {"command": ["bash", "-lc", "ls"]}
    opening = said("<environment_context>\n<cwd>/p</cwd>\n</environment_context>"), said("Tidy up")
    local = {"type": "local_shell_call", "call_id": "a", "action": {"type": "exec", **arguments}}
    for file in (
        save(tmp_path / "bare.jsonl", header, {"record_type": "state"}, *opening, local),
        save(tmp_path / "whole.json", {"session": header, "items": [*opening, function("shell", arguments)]}),
    ):
        assert calls(file) == [("Bash", arguments)] and settings(file) == {("s", "/p", "Tidy up")}


def gemini_session(project, *tool_calls):
    header = {"sessionId": "s", "projectHash": sha256(project.encode()).hexdigest()}
    asked = [{"type": "user", "content": [{"text": "Tidy up"}]}, {"type": "user", "content": "<session_context>"}]
    return header, *asked, {"id": "m", "type": "gemini", "content": "", "toolCalls": list(tool_calls)}


def tool_call(name, arguments, **fields):
    return {"id": name, "name": name, "args": arguments, **fields}


def test_gemini_transcripts_old_and_new(user):
    made = [
        *(tool_call("run_shell_command", {"command": "ls"}), tool_call("read_file", {"file_path": "/p/src/a.py"})),
        tool_call("mcp_my_db_query", {}, displayName="query (my_db MCP Server)"),
        *(tool_call("write_todos", {}), tool_call("tracker_create_task", {}), {"name": "cut off"}),
    ]
    header, *messages = gemini_session("/p", *made)
    old = save(user / ".gemini/tmp/0a1b/chats/session-a.json", header | {"messages": messages})
    new = save(user / ".gemini/tmp/p/chats/session-b.jsonl", header, *messages, {"$set": {"messages": messages}})
    (user / ".gemini/tmp/p/.project_root").write_text("/moved")
    for path in (old, new, None):
        assert [tool for tool, _ in calls(path)] == ["run_shell_command", "read_file", "mcp__my_db__query"]
    assert [settings(old), settings(new)] == [{("s", "/p", "Tidy up")}, {("s", "/moved", "Tidy up")}]


def test_a_transcript_from_windows_names_its_shells(user):
    project = r"C:\Users\ann\app"
    shells = {"a": None, "b": r"C:\Windows\System32\CMD.EXE", "c": "bash"}
    made = (function("exec_command", {"cmd": "dir", "shell": shell}, call_id=name) for name, shell in shells.items())
    save(user / ".codex/sessions/rollout-a.jsonl", *rollout(project, *made))
    listing = tool_call("run_shell_command", {"command": "dir", "dir_path": project})
    save(user / ".gemini/tmp/app/chats/session-a.jsonl", *gemini_session(project, listing))
    assert [tool for tool, _ in calls()] == ["PowerShell", "cmd", "Bash", "PowerShell"]


def test_replay_judges_every_hosts_transcripts_as_the_hook_would(user, home, run):
    made = function("shell_command", {"command": "make"}), function("exec_command", {"cmd": "ls"})
    save(user / ".codex/sessions/rollout-a.jsonl", *rollout("/p", *made))
    save(user / ".codex/sessions/damaged.jsonl.zst").write_bytes(b"junk")
    pushing = tool_call("run_shell_command", {"command": FORCE})
    save(user / ".gemini/tmp/p/chats/session-a.jsonl", *gemini_session("/p", pushing))
    home.mkdir()
    (home / "policy.yaml").write_text("risk: {rules: [{deny: {command: make}}]}")

    def changes(*options):
        report = json.loads(run("replay", "--transcripts", "--json", *options).stdout)
        assert report["gates"][0]["steps"] == 3
        return [(change["step"], change["after"]) for change in report["changes"]]

    assert changes() == [("make", "deny"), (FORCE, "ask")]
    assert changes("--policy", "default") == [(FORCE, "ask")]
