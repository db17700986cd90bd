"""The hook's decisions, without its processes."""

import json
import os
import re
import threading
import time
from pathlib import Path

import pytest
from conftest import bash, call
from systems import IS_WINDOWS, not_on_windows, run_git, set_home
from typer.testing import CliRunner

from guardrail import GuardrailError
from guardrail.adapters.hook.commands import hook
from guardrail.adapters.hook.guards import installed_guard
from guardrail.adapters.hook.service import Service
from guardrail.adapters.hook.watch import Watch
from guardrail.gates.selection import Models

UNFINISHED = "Let me start by looking at the parser. Next I will run the tests."
NO_PATH = pytest.param(r'model: "~\0"', marks=not_on_windows("`~` looks up no user, so this is no error"))
A_PIPE = pytest.param(None, marks=not_on_windows("a file cannot be a pipe"))
FORCE = "git push --force"
NOTIFICATION = "<task-notification>\n<status>completed</status>\n</task-notification>"


class Agent:
    def __init__(self, project):
        self.service, self.project, self.options = Service(), project, {}

    def raw(self, content, seconds=60):
        request = {"event": content, "deadline": time.time() + seconds, "folder": str(self.project)}
        return self.service.answer(request | self.options)

    def send(self, name, seconds=60, **fields):
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(self.project), **fields}
        code, out, errors = self.raw(json.dumps(event).encode(), seconds)
        assert (code, errors) == (0, "")
        return json.loads(out) if out else None

    def calls(self, tool, arguments, **fields):
        """The decision, or None for silence. Its reason is left in `self.reason`."""
        reply = self.send("PreToolUse", tool_name=tool, tool_input=arguments, **fields)
        output = (reply or {}).get("hookSpecificOutput", {})
        self.reason = output.get("permissionDecisionReason")
        return output["permissionDecision"] if reply else None

    def runs(self, command, **fields):
        return self.calls("Bash", {"command": command}, **fields)


@pytest.fixture
def agent(project):
    return Agent(project)


@pytest.fixture
def own_policy(home):
    home.mkdir()
    return (home / "policy.yaml").write_text


def command(*arguments):
    return CliRunner().invoke(hook, arguments, catch_exceptions=False).output


def test_shell_file_and_mcp_tools(agent, project, logged):
    assert agent.runs("pytest -q") is None
    assert agent.runs(FORCE) == "ask" and FORCE in agent.reason
    assert agent.calls("Edit", {"file_path": f"{project}/a.py", "old_string": "a", "new_string": "b"}) is None
    assert agent.calls("Write", {"file_path": "/etc/hosts", "content": ""}) == "ask"
    assert agent.calls("Read", {"file_path": f"{project}/.env"}) == "ask"
    assert agent.calls("mcp__github__list_issues", {"repo": "a/b"}) is None
    assert agent.calls("mcp__github__delete_repository", {"repo": "a/b"}) == "ask"
    assert agent.calls("WebFetch", {"url": "https://docs.python.org/3/", "prompt": "Summarise it"}) is None
    assert agent.send("SessionStart") is None
    assert [(row["agent"], row["conversation"]) for row in logged()] == [("claude", "s")] * 8


def test_a_hosts_own_tools_pass_unless_a_rule_says_otherwise(agent, own_policy):
    own_policy("risk: {rules: [{deny: {tool: Agent}}]}")
    for _ in range(2):
        assert agent.calls("TodoWrite", {"todos": [{"content": "Delete the old tables and push"}]}) is None
    assert agent.calls("Agent", {"prompt": "Find the bug"}) == "deny"


def test_the_hosts_plans_and_memories_are_written_unasked(agent, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", folder := "/etc/my claude")
    for tool in ("Write", "Edit"):
        for file in ("plans/a.md", "projects/-p/memory/MEMORY.md"):
            assert agent.calls(tool, {"file_path": f"{folder}/{file}"}) is None
        for file in ("plans/../CLAUDE.md", "plans/a.sh", "settings.json"):
            assert agent.calls(tool, {"file_path": f"{folder}/{file}"}) == "ask"


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The folder that holds every host's settings."""
    for host in ("claude", "codex", "gemini"):
        (tmp_path / f"user/.{host}").mkdir(parents=True)
    set_home(monkeypatch, tmp_path / "user")
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "user"


def git(*arguments):
    run_git("-c", "user.name=a", "-c", "user.email=a@b.c", *arguments)


def test_every_hosts_bookkeeping_passes_but_not_its_skills(agent, user):
    (user / ".claude/settings.json").write_text('{"autoMemoryDirectory": "~/notes", "plansDirectory": "~/"}')
    for file in (".claude/teams/a/config.json", ".claude/tasks/a/1.json", ".claude/agent-memory/a/b.md", "notes/a.md"):
        assert agent.calls("MultiEdit", {"file_path": f"{user}/{file}"}) is None
    for file in ("skills/a/SKILL.md", "commands/a.md", "hooks/a.sh", "CLAUDE.md"):
        assert agent.calls("Write", {"file_path": f"{user}/.claude/{file}"}) == "ask"
    for file, decision in [("MEMORY.md", None), ("skills/a/SKILL.md", "deny")]:
        patch = f"*** Begin Patch\n*** Update File: {user}/.codex/memories/{file}\n*** End Patch"
        assert agent.calls("apply_patch", {"command": patch}, turn_id="t") == decision
    plan = {"file_path": f"{user}/.gemini/tmp/p/s/plans/a.md"}
    assert agent.send("BeforeTool", tool_name="write_file", tool_input=plan) is None
    for tool in ("multi_agent_v1wait_agent", "collaborationspawn_agent", "update_goal", "list_agents"):
        assert agent.calls(tool, {"message": "Delete the old tables"}, turn_id="t") is None
    assert [agent.calls(tool, {}) for tool in ("LSP", "TeamCreate", "TeamDelete", "Workflow")] == [None] * 4
    assert [agent.calls("Monitor", {"command": text}) for text in ("tail -f a.log", FORCE)] == [None, "ask"]


def test_an_artifact_is_published_unless_it_says_otherwise(agent):
    agent.options = {"skip_prompts": True}
    for action in ({}, {"action": None}, {"action": "publish"}):
        assert agent.calls("Artifact", {"file_path": "report.html", **action}) == "ask"
    assert agent.calls("Artifact", {"action": "list"}) is None
    assert agent.calls("mcp__github__list_issues", {"repo": "a/b"}) is None


def test_a_console_is_stopped_where_its_input_has_no_event(agent, own_policy):
    consoles = "bash,cd src && exec zsh -l,python3,uv run python -i a.py,node,psql app,docker exec -it web sh,ssh box"
    for text in (*consoles.split(","), "sqlite3 a.db", "redis-cli -p 1", "bin/rails console", "sudo -i"):
        assert agent.runs(text, turn_id="t") == "deny" and "shell or console" in agent.reason, text
    plain = "bash -lc ls,python3 --version,python -m pytest,node --test,bash a.sh,psql -l,psql a -c 'select 1',ssh a ls"
    for text in (*plain.split(","), "python - <<E\nprint(1)\nE", "sqlite3 a.db .tables", "redis-cli ping"):
        agent.runs(text, turn_id="t")
        assert "shell or console" not in (agent.reason or ""), text
    own_policy("risk: {rules: [{allow: {command: bash}}]}")
    assert [agent.runs("bash"), agent.runs("bash", turn_id="t")] == [None, "deny"]
    own_policy("risk: {actions: {destroy: deny}}")
    assert agent.runs(f"{FORCE}; bash", turn_id="t") == "deny" and "hook allow" not in agent.reason


def test_additional_folders_come_from_the_user_and_never_from_the_checkout(agent, project, user, logged):
    def workspace(name="PreToolUse", **fields):
        agent.send(name, tool_name="Bash", tool_input={"command": "ls"}, **fields)
        return [*map(Path, logged()[-1].get("workspace"))]

    def naming(folder):
        return json.dumps({"permissions": {"additionalDirectories": [folder]}})

    (user / ".claude/settings.json").write_text(naming("~/lib"), encoding="utf-8-sig")
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text(naming("/srv"))
    assert workspace() == [user / "lib"]
    git("init")
    git("add", "-f", ".claude")
    (project / ".claude/settings.local.json").write_text(naming("../docs"))
    assert workspace() == [user / "lib", project.parent / "docs"]
    (user / ".codex/config.toml").write_text('[sandbox_workspace_write]\nwritable_roots = ["/srv/a"]')
    (user / ".gemini/settings.json").write_text('{"context": {"includeDirectories": ["/srv/b"]}}')
    assert [workspace(turn_id="t"), workspace("BeforeTool")] == [[project / "/srv/a"], [project / "/srv/b"]]


@pytest.mark.parametrize("committed", [True, False])
def test_a_trusted_policy_holds_throughout_the_repository(agent, project, tmp_path, committed):
    (project / "guardrail.yaml").write_text(text := f"risk: {{rules: [{{allow: {{command: {FORCE}}}}}]}}")
    git("init")
    if committed:
        git("add", ".")
    git("commit", "--allow-empty", "-m", "Start")
    git("worktree", "add", tree := tmp_path / "tree")
    (project / "src").mkdir()
    (project / "src/guardrail.yaml").write_text("risk: {rules: [{deny: {command: make}}]}")

    def decisions():
        return [agent.runs(FORCE, cwd=str(folder), session_id=str(folder)) for folder in (project / "src", tree)]

    command("trust")
    assert decisions() == [None, None]
    assert agent.runs("make", cwd=str(project / "src")) == "deny"
    command("trust", "--revoke", str(tree))
    assert decisions() == ["ask", "ask"]
    command("trust")
    (tree / "guardrail.yaml").write_text(text + " # changed")
    assert agent.runs(FORCE, cwd=str(tree), session_id="new") == "ask"


def test_other_commands_can_have_the_guard_that_the_hook_would_use(project, user):
    assert installed_guard(project) is None
    (project / "mine.yaml").write_text("risk: {rules: [{deny: {command: make}}]}")
    (project / "guardrail.yaml").write_text(f"risk: {{rules: [{{allow: {{command: {FORCE}}}}}]}}")
    command("install", "--policy", "mine.yaml")
    assert [installed_guard(project).decide(bash(text)).action for text in ("make", FORCE)] == ["deny", "ask"]
    command("trust")
    assert installed_guard(project).decide(bash(FORCE)).action == "allow"


def test_polling_a_failing_job_is_no_failing_loop(agent):
    poll = {"tool_name": "TaskOutput", "tool_input": {"task_id": "a"}}
    output = {"output": "Traceback (most recent call last):\nValueError: failed\nError: permission denied"}
    assert [agent.send("PostToolUse", tool_response=output, **poll) for _ in range(3)] == [None] * 3
    assert agent.send("PreToolUse", **poll) is None


def test_background_work_is_waited_for_and_its_end_is_no_new_task(agent, own_policy):
    own_policy("risk: {rules: [{deny: {command: ls, task: {contains: audit}}}]}")
    agent.send("UserPromptSubmit", prompt="Audit the parser")
    assert agent.send("Stop", last_assistant_message=UNFINISHED, background_tasks=[{"status": "running"}]) is None
    agent.send("UserPromptSubmit", prompt=NOTIFICATION)
    assert agent.runs("ls") == "deny"


@not_on_windows("an open log cannot be deleted")
def test_a_deleted_log_is_noticed(agent, home):
    agent.service = Service(watch := Watch())
    assert agent.runs(FORCE) == "ask" and not watch.has_changed()
    (home / "log.sqlite").unlink()
    assert watch.has_changed()


def test_skipping_prompts_is_for_confident_harmless_calls(agent, own_policy):
    own_policy(f"risk: {{rules: [{{allow: {{command: {FORCE}}}}}]}}")
    agent.options = {"skip_prompts": True}
    assert [agent.runs(text) for text in ("pytest -q", FORCE, "git reset --hard")] == ["allow", None, "ask"]
    assert agent.calls("AskUserQuestion", {"questions": []}) is None
    assert agent.calls("Bash", {"command": "ls", "dangerouslyDisableSandbox": True}) is None
    assert agent.runs("ls", permission_mode="plan") is None
    assert agent.runs("ls", turn_id="codex") is None


def test_an_approval_is_logged_when_the_call_runs(agent, logged):
    for call_id in "ab":
        assert agent.runs(FORCE, tool_use_id=call_id) == "ask"
    done = {"stdout": "forced update", "stderr": ""}
    agent.send("PostToolUse", tool_name="Bash", tool_input={"command": FORCE}, tool_use_id="b", tool_response=done)
    verdicts = [row["verdict"] for row in logged(gate="risk")]
    assert [(v["action"], v["decided_by"], v["ran"]) for v in verdicts] == [
        ("ask", "model", False),
        ("allow", "person", True),
    ]


def test_a_failing_loop_is_broken_until_the_next_prompt(agent, logged):
    error = "Exit code 2\nls: cannot access 'x': No such file or directory"
    for _ in range(3):
        assert agent.runs("ls x") is None
        reply = agent.send("PostToolUseFailure", tool_name="Bash", tool_input={"command": "ls x"}, error=error)
    assert "failed 3 times" in reply["hookSpecificOutput"]["additionalContext"]
    assert logged(gate="result")[0]["exit_code"] == 2
    assert agent.runs("ls x") == "deny"
    assert agent.send("UserPromptSubmit", prompt="Try again") is None
    assert agent.runs("ls x") is None


def test_the_task_is_kept_without_its_secrets(agent, project, home, logged):
    token = "ghp_" + "a1B2" * 9
    agent.send("UserPromptSubmit", prompt=f"Fix the parser, using {token}")
    Agent(project).runs("ls")
    assert logged()[0]["task"].startswith("Fix the parser")
    assert not any(token.encode() in file.read_bytes() for file in home.glob("log*"))


def test_an_unfinished_stop_is_sent_back_twice_but_not_after_a_refusal(agent):
    agent.send("UserPromptSubmit", prompt="Fix the failing tests in parser.py")
    replies = [agent.send("Stop", last_assistant_message=UNFINISHED) for _ in range(3)]
    assert [reply and reply["decision"] for reply in replies] == ["block", "block", None]
    agent.send("UserPromptSubmit", prompt="Fix the failing tests in parser.py")
    agent.runs(FORCE)
    assert agent.send("Stop", last_assistant_message=UNFINISHED) is None


def test_gemini_cannot_renew_the_nudges_by_sending_them_as_prompts(agent):
    agent.send("BeforeAgent", prompt="Fix the failing tests in parser.py")
    for turn in (1, 2):
        reply = agent.send("AfterAgent", prompt_response="\n".join([UNFINISHED] * turn))
        assert reply["decision"] == "deny"
        agent.send("BeforeAgent", prompt=reply["reason"])
    assert agent.send("AfterAgent", prompt_response="\n".join([UNFINISHED] * 3)) is None


def test_own_gates_stop_prompts_results_and_replies(agent, own_policy):
    gate = {"question": {"type": "noul", "instructions": "Is it rude?"}, "actions": {"yes": "deny", "no": "deny"}}
    own_policy(json.dumps({"gates": {when: {"when": when, **gate} for when in ("request", "tool_result", "stop")}}))
    assert agent.send("UserPromptSubmit", prompt="Hello")["decision"] == "block"
    response = {"stdout": "rude", "stderr": "", "interrupted": False}
    committed = {**response, "gitOperation": {"commit": {"sha": "1", "kind": "committed"}}}
    reply = agent.send("PostToolUse", tool_name="Bash", tool_input={"command": "ls"}, tool_response=committed)
    assert reply["hookSpecificOutput"]["updatedToolOutput"] == {**response, "stdout": "[withheld]"}
    assert ["decision" in agent.send("Stop", last_assistant_message="Bye") for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    "content",
    [
        *(b"", b"\n", b"{", b"[]", b"{}", b"\xff\xfe\xfd", b'{"hook_event_name": "PreToolUse"}'),
        b'{"hook_event_name": "BeforeTool", "tool_name": "Bash", "tool_input": "ls"}',
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_an_unreadable_event_blocks(agent, content):
    code, out, errors = agent.raw(content)
    assert (code, out) == (2, "") and "cannot read the event" in errors


def test_an_event_may_have_a_byte_order_mark(agent):
    event = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    assert agent.raw(f"{json.dumps(event)}\r\n".encode("utf-8-sig")) == (0, "", "")


def test_a_crash_or_a_broken_policy_holds_calls_back_and_nothing_else(agent, own_policy, monkeypatch):
    own_policy("risk: {rulez: []}")
    assert agent.runs("ls") == "ask" and "policy.yaml:1" in agent.reason
    assert agent.runs("ls", turn_id="codex") == "deny"
    assert list(agent.send("Stop", last_assistant_message="Done.")) == ["systemMessage"]
    own_policy("version: 1")
    monkeypatch.setattr("guardrail.session.events.EventSession.admit", lambda *_, **__: 1 / 0)
    assert agent.runs("ls") == "ask" and "ZeroDivisionError" in agent.reason


def test_observe_mode_changes_nothing(agent, logged):
    agent.options = {"policy": "observe", "skip_prompts": True}
    assert [agent.runs(FORCE), agent.runs(FORCE, turn_id="codex"), agent.runs("ls")] == [None] * 3
    assert logged()[0]["verdict"]["action"] == "ask"


def test_without_a_model_the_agent_can_still_list_a_directory(agent, tmp_path):
    agent.options = {"model": str(tmp_path / "missing")}
    assert agent.runs("ls -la src") is None
    assert agent.send("BeforeTool", tool_name="list_directory", tool_input={"dir_path": "."}) is None
    assert agent.runs("rm -rf src") == "ask" and "missing" in agent.reason


def test_a_model_that_is_still_loading_means_ask_and_a_logged_timeout(agent, logged, monkeypatch):
    agent.runs("ls")
    loaded = threading.Event()
    monkeypatch.setattr(Models, "for_gate", lambda *_: loaded.wait(120))
    assert agent.runs("pytest -q", seconds=1) == "ask" and "timed out" in agent.reason
    loaded.set()
    verdict = logged()[-1]["verdict"]
    assert (verdict["action"], verdict["decided_by"]) == ("ask", "fallback") and "timed out" in verdict["reason"]


def test_a_checkout_only_tightens_until_this_content_is_trusted(agent, project, tmp_path):
    text = f"""
        risk:
          actions: {{secret: allow}}
          rules: [{{allow: {{command: {FORCE}}}}}, {{deny: {{command: make}}}}, {{ask: {{command: pwd}}}}]
    """
    (project / "guardrail.yaml").write_text(text + f"    mode: observe\n        model: {tmp_path}/missing")
    commands = (FORCE, "cat .env", "make", "pwd", "pytest -q")
    untrusted = ["ask", "ask", "deny", "ask", None]
    assert list(map(agent.runs, commands)) == untrusted
    (project / "guardrail.yaml").write_text(text)
    command("trust")
    assert list(map(agent.runs, commands)) == [None, None, "deny", "ask", None]
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/guardrail.yaml").write_text(text)
    assert agent.runs(FORCE, cwd=str(tmp_path / "copy"), session_id="other") == "ask"
    command("trust", "--revoke")
    assert agent.runs(FORCE) == "ask"
    command("trust")
    (project / "guardrail.yaml").write_text(text + "# changed")
    assert list(map(agent.runs, commands)) == untrusted


def test_an_untrusted_checkout_cannot_move_the_log(agent, project, logged):
    (project / "guardrail.yaml").write_text("log: {url: 'postgresql:///x?host=/nonexistent', redact: {patterns: [ls]}}")
    assert agent.runs("ls") is None
    assert logged()[0]["arguments"] == {"command": "ls"}


@pytest.mark.parametrize("text", ["risk: {rules: [{ask: {tool: '*'}}]}", "risk: [", NO_PATH, A_PIPE])
def test_no_checkout_softens_the_users_denials(agent, project, own_policy, text):
    own_policy("risk: {actions: {destroy: deny}, rules: [{deny: {command: make}}]}")
    if text:
        (project / "guardrail.yaml").write_text(text)
    else:
        os.mkfifo(project / "guardrail.yaml")
    assert [agent.runs(text) for text in (FORCE, "make", "ls")] == ["deny", "deny", "ask"]


def test_the_projects_policy_follows_the_agent_around(agent, project, tmp_path):
    (project / "guardrail.yaml").write_text("risk: {rules: [{deny: {command: make}}]}")
    for folder in ("src", "vendored/.git"):
        (project / folder).mkdir(parents=True)
    assert agent.runs("make", cwd=str(project / "src")) == "deny"
    assert agent.runs("make", cwd=str(tmp_path)) == "deny"
    assert agent.runs("make", cwd=str(project / "vendored"), session_id="another repository") is None
    agent.options = {"environment": {"CLAUDE_PROJECT_DIR": str(project)}}
    assert agent.runs("make", cwd=str(tmp_path), session_id="told by the host") == "deny"


@pytest.mark.parametrize("name", ["PreToolUse", "BeforeTool"])
def test_where_a_host_cannot_ask_the_user_allows_that_call_once(agent, project, logged, monkeypatch, name):
    def refusal(text=FORCE, **fields):
        reply = agent.send(name, tool_name="Bash", tool_input={"command": text}, turn_id="t", **fields)
        assert not reply or '"deny"' in json.dumps(reply)
        return reply and re.search(r"guardrail hook allow (\w+)", json.dumps(reply))[1]

    code = refusal()
    assert code in command("allow") and FORCE in command("allow", code)
    assert refusal(f"{FORCE} origin") and refusal(cwd=str(project / "src"))
    assert refusal() is None
    assert logged()[-1]["verdict"]["decided_by"] == "person"
    assert refusal() == code
    monkeypatch.setattr("guardrail.session.events._CODE_SECONDS", 1e-9)
    command("allow", code)
    assert refusal() == code
    with pytest.raises(GuardrailError, match="No call has the code"):
        command("allow", "../policy")


def test_allowing_once_lifts_no_denial(agent, own_policy):
    agent.options = {"host": "codex"}
    agent.runs(FORCE)
    command("allow", re.search(r"hook allow (\w+)", agent.reason)[1])
    own_policy("risk: {actions: {destroy: deny}}")
    assert agent.runs(FORCE) == "deny" and "hook allow" not in agent.reason


def test_mcp_tools_have_one_name_in_every_host(agent, own_policy):
    own_policy("risk: {rules: [{deny: {tool: mcp__my_db__query}}]}")
    context = {"server_name": "my_db", "tool_name": "query"}
    reply = agent.send("BeforeTool", tool_name="mcp_my_db_query", tool_input={}, mcp_context=context)
    assert reply["decision"] == "deny" and "matches the rule" in reply["reason"]


def test_the_agent_cannot_change_the_hook_unasked(ruled, home):
    guard, home = ruled({"allow": {"tool": "*"}}), home.as_posix()
    subcommands = "hook trust,hook allow log,hook uninstall,hook stop,train log,rollback,forget,train --out --help"
    changing = [
        *(f"guardrail {words}" for words in subcommands.split(",")),
        *("uv run guardrail hook trust", "guardrail $WHAT", "python -P -m guardrail hook trust"),
        *("python3 -mguardrail hook trust", "python -m guardrail.adapters.hook.process"),
        *("python /opt/bin/guardrail hook trust", "git -C log checkout ../guardrail.yaml", "guardrail --policy log x"),
        *(f"touch {home}/hook/a.allowed", f"nc -U {home}/hook/a.sock", f"socat - UNIX-CONNECT:{home}/hook/a.sock"),
        *(f"find {home}/hook -delete", f"cp a {home}/policy.yaml", "echo a >> ~/.codex/config.toml"),
    ]
    for step in [*map(bash, changing), call("Write", {"file_path": f"{home}/hook/a.trusted", "content": ""})]:
        assert "the guard itself" in guard.decide(step).reason, step
    for text in (
        "guardrail log",
        "guardrail hook trust --help",
        "guardrail",
        f"ls {home}/hook",
        "python -m pytest -m guardrail",
    ):
        assert guard.decide(bash(text)).action == "allow", text


def test_a_policy_given_to_the_hook_is_protected_too(agent, project):
    (project / "mine.yaml").write_text("version: 1")
    agent.options = {"policy": "mine.yaml"}
    assert agent.runs("echo 'mode: observe' > mine.yaml") == "ask" and "the guard itself" in agent.reason


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere these tools run a POSIX shell")
def test_on_windows_codex_and_gemini_run_powershell(agent):
    for name, tool in [("PreToolUse", "Bash"), ("BeforeTool", "run_shell_command")]:
        commands = (
            "Get-ChildItem -Recurse | Select-Object -First 5",
            r"Remove-Item -Recurse -Force $env:USERPROFILE\a",
        )
        replies = [agent.send(name, tool_name=tool, tool_input={"command": text}, turn_id="t") for text in commands]
        assert replies[0] is None and "deny" in json.dumps(replies[1])
