"""The hook's processes, the hosts' settings, and the real hosts on a scripted model."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import cli
from systems import IS_WINDOWS, IS_WINE, is_private, names_only_this_user, needs_symlinks, not_on_windows, set_home
from typer.testing import CliRunner

from guardrail import GuardrailError
from guardrail._util import system
from guardrail._util.home import HOOK_FOLDER, guardrail_home
from guardrail.adapters.hook import client, doctor, process, settings
from guardrail.adapters.hook.commands import hook
from guardrail.adapters.hook.headless import run_host, shell_call
from guardrail.adapters.hook.hosts import HOSTS
from guardrail.adapters.hook.invocation import Invocation
from guardrail.adapters.hook.service import Service
from guardrail.adapters.hook.transcripts import read_steps
from guardrail.adapters.hook.watch import Watch

CLAUDE = HOSTS["claude"]
EXE = ".exe" * IS_WINDOWS
GUARDRAIL = str(Path(sys.executable).with_name(f"guardrail{EXE}"))
CLAUDE_SDK = find_spec("claude_agent_sdk")
CLAUDE_CODE = CLAUDE_SDK and str(Path(CLAUDE_SDK.origin).parent / f"_bundled/claude{EXE}")
POWERSHELL = shutil.which("pwsh") or (not IS_WINE and shutil.which("powershell"))  # Wine's does nothing
UNFINISHED = "Let me start by looking at the parser. Next I will run the tests."
PATIENT = ("--timeout", "120")

needs_claude_code = pytest.mark.skipif(not CLAUDE_SDK, reason="claude-agent-sdk, which holds it, is not installed")


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A user of its own, who leaves no process behind."""
    (tmp_path / "user").mkdir()
    set_home(monkeypatch, tmp_path / "user")
    for name in [name for name in os.environ if name.startswith(("CLAUDE", "ANTHROPIC", "CODEX", "GEMINI", "XDG"))]:
        monkeypatch.delenv(name)
    yield tmp_path / "user"
    process.stop(Path(client.hook_folder()))


def event_for(command):
    return json.dumps({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}})


def decision(command, *options, program=(GUARDRAIL,)):
    done = subprocess.run(
        [*program, "hook", *PATIENT, *options], input=event_for(command).encode(), capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] if done.stdout else None


def command(*arguments):
    result = CliRunner().invoke(hook, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def identity(file):
    return file.stat().st_ino, file.stat().st_mtime_ns


def test_one_private_process_serves_parallel_hooks_and_notices_changes(tmp_path, project, monkeypatch, policy):
    home = tmp_path / ("too-long-for-a-socket-" * 4 + "é ✓")
    monkeypatch.setenv("GUARDRAIL_HOME", os.path.relpath(home))
    (project / "json.py").write_text("raise SystemExit")
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(decision, ["ls", "git push --force"] * 2)) == [None, "ask"] * 2
    [address] = (home / HOOK_FOLDER).glob("*.sock")
    assert is_private(address.parent) and is_private(home / "log.sqlite")
    (project / "json.py").unlink()

    loads = [sys.executable, "-X", "importtime", GUARDRAIL, "hook", *PATIENT]
    imported = subprocess.run(loads, input=event_for("ls"), capture_output=True, text=True).stderr.split()
    assert "guardrail.adapters.hook.client" in imported
    assert not {"json", "typer", "pydantic", "socket", "guardrail.guard"}.intersection(imported)

    monkeypatch.setenv("GUARDRAIL_POLICY", str(policy("risk: {rules: [{deny: {command: ls}}]}")))
    assert decision("ls") == "deny"
    assert decision("ls", "--policy", "default") is None
    policy("risk: {rules: [{ask: {command: ls}}]}")
    assert decision("ls", program=(sys.executable, "-m", "guardrail")) == "ask"

    assert decision("pytest -q", "--model", str(tmp_path / "model")) == "ask"
    first = identity(address)
    shutil.copytree(Path(find_spec("guardrail").origin).with_name("weights"), tmp_path / "model")
    assert decision("pytest -q", "--model", str(tmp_path / "model")) is None
    assert identity(address) != first


def test_a_process_that_is_not_ready_in_time_means_ask_and_a_logged_timeout(home, logged, monkeypatch):
    monkeypatch.chdir(process.make_private(home / HOOK_FOLDER))
    starting = system.Listener(client.address())
    assert decision("ls", "--timeout", "1") == "ask"
    assert decision("ls", "--timeout", "1", "--host", "codex") == "deny"
    process.serve(starting, Service().answer, Watch(), idle=1)
    verdicts = [row["verdict"] for row in logged()]
    assert [(v["action"], v["decided_by"], "timed out" in v["reason"]) for v in verdicts] == [
        ("ask", "fallback", True)
    ] * 2


@not_on_windows("no signal freezes a process")
def test_a_frozen_process_is_replaced(home, monkeypatch):
    started = []
    with monkeypatch.context() as patch:
        patch.chdir(Path.cwd())
        patch.setattr(subprocess, "Popen", lambda *a, real=subprocess.Popen, **k: started.append(real(*a, **k)))
        os.close(process.start(client.hook_folder()))
    [frozen] = started
    try:
        assert decision("ls") is None
        frozen.send_signal(signal.SIGSTOP)
        assert decision("ls", "--timeout", "1") == "ask"
        assert decision("ls") is None
    finally:
        frozen.kill()
        frozen.wait()


TOY = """
from guardrail.adapters.hook.hosts.base import Host, say


class Toy(Host):
    name, title = "toy", "Toy"
    user_file = project_file = "hooks.json"
    events = {"WillRun": "tool_call"}
    own_tools = ("drop_plan",)
    shells = {"do": "line"}
    can_ask = True

    def permit(self, decision, reason):
        return say(toy=decision)


HOST = Toy()
"""


@needs_symlinks
def test_a_new_coding_agent_is_one_file_and_one_line(tmp_path, monkeypatch):
    (package := tmp_path / "source/guardrail").mkdir(parents=True)
    shutil.copytree(Path(client.__file__).parents[1], package / "adapters")
    for path in (
        *Path(find_spec("guardrail").origin).parent.iterdir(),
        Path(find_spec("guardrail.policies").origin).parent,
    ):
        (package / path.name).symlink_to(path)
    (package / "adapters/hook/hosts/toy.py").write_text(TOY)
    registry, last = package / "adapters/hook/client.py", '    "gemini": "GEMINI_CLI_HOME",\n'
    registry.write_text(registry.read_text().replace(last, last + '    "toy": "TOY_HOME",\n'))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    monkeypatch.setenv("TOY_HOME", str(tmp_path / "toy"))
    subprocess.run([GUARDRAIL, "hook", "install", "--host", "toy", *PATIENT], check=True)

    def reply(tool, line):
        event = json.dumps({"hook_event_name": "WillRun", "tool_name": tool, "tool_input": {"line": line}})
        return settings.installed(tmp_path / "toy/hooks.json")["WillRun"].run(event).stdout

    assert reply("do", "ls") == reply("drop_plan", "all") == ""
    assert reply("do", "git push --force") == '{"toy": "ask"}'


def test_without_a_usable_home_the_client_decides_by_itself(home):
    home.write_text("not a folder")
    assert decision("git push --force") == "deny"
    done = subprocess.run([GUARDRAIL, "hook", *PATIENT], input=b"", capture_output=True)
    assert done.returncode == 2 and b"not JSON" in done.stderr


def test_the_process_ends_when_idle_or_upgraded(tmp_path):
    process.serve(system.Listener("idle"), pytest.fail, Watch(), idle=0.01)
    (watch := Watch()).add_installation()
    assert client.__file__ in watch._stamps
    watch.add([tmp_path / "module.py"])
    (tmp_path / "module.py").touch()
    outdated = system.Listener("outdated")
    waiting = system.connect("outdated")
    process.serve(outdated, pytest.fail, watch)
    with pytest.raises((EOFError, ConnectionResetError)):
        client.receive(waiting)
    os.close(waiting)
    for address in ("idle", "outdated"):
        with pytest.raises((FileNotFoundError, ConnectionRefusedError)):
            system.connect(address)


def test_the_client_finds_the_same_home(monkeypatch, tmp_path):
    for name, value in [("GUARDRAIL_HOME", ""), ("XDG_DATA_HOME", str(tmp_path)), ("GUARDRAIL_HOME", "~/own")]:
        monkeypatch.setenv(name, value)
        assert Path(client.hook_folder()) == guardrail_home() / HOOK_FOLDER


@pytest.mark.parametrize("words", ["install", "--help", "--host cursor", "--policy", "--timeout nan", "--timeout x"])
def test_other_arguments_go_to_the_full_command_line(words):
    assert client.parse_options(words.split()) is None


@needs_symlinks
@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_install_and_uninstall_lose_nothing(host, tmp_path):
    others = ("my-guardrail hook", "notify-send 'guardrail hook ran'", "echo 'open")
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": text} for text in others]}
    before = {"name": "Zoë", "hooks": {event: [theirs] for event in [*list(host.events)[:2], "Other"]}, "z": 1.5}
    text = (json.dumps(before, indent="\t", ensure_ascii=False) + "\n").replace("\n", "\r\n").encode()
    (kept := tmp_path / "dotfiles.json").write_bytes(b"\xef\xbb\xbf" + text)
    kept.chmod(0o640)
    (file := host.settings_file()).parent.mkdir()
    file.symlink_to(kept)
    mode = kept.stat().st_mode
    command("install", "--host", host.name)
    command("install", "--host", host.name, "--policy", "strict")
    assert set(settings.installed(file)) == set(host.events)
    assert file.read_bytes().count(b"strict") == file.read_bytes().count(b"--host") == len(host.events)
    call_event = list(host.events)[1]
    first, ours = json.loads(file.read_text())["hooks"][call_event]
    assert first == theirs and ours["hooks"][0]["timeout"] == (15_000 if host.name == "gemini" else 15)
    command("uninstall", "--host", host.name)
    assert file.is_symlink() and kept.read_bytes() == text and kept.stat().st_mode == mode


@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_an_installed_command_is_read_back_and_replaced(host, tmp_path):
    (policy := tmp_path / "Zoë's $HOME & 100% \u2019.yaml").write_text("version: 1")
    command("install", "--host", host.name)
    command("install", "--host", host.name, "--policy", str(policy))
    [group] = settings.read(host.settings_file())["hooks"][host.call_event]
    assert Invocation.in_settings(*group["hooks"]).options == {"host": host.name, "policy": str(policy)}
    command("uninstall", "--host", host.name)
    assert settings.read(host.settings_file()) == {}


@pytest.mark.skipif(not POWERSHELL, reason="PowerShell is not on PATH")
def test_powershell_runs_the_command_and_blocks_if_that_fails(tmp_path):
    def run(program):
        invocation = Invocation.in_shell(
            [program, "hook", *PATIENT, "--policy", str(policy)], blocks=True, powershell=True
        )
        assert invocation.options["policy"] == str(policy) and not invocation.does_more
        line = [POWERSHELL, "-NoProfile", "-Command", invocation.command]
        return subprocess.run(line, input=event_for("ls ✓").encode(), capture_output=True)

    (policy := tmp_path / "Zoë's $HOME & `100% \u2019.yaml").write_text("risk: {rules: [{deny: {command: ls}}]}")
    assert json.loads(run(GUARDRAIL).stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert run(str(tmp_path / "missing/guardrail")).returncode == 2


@pytest.mark.skipif(not IS_WINDOWS, reason="only Windows has named pipes")
def test_a_pipe_admits_only_its_owner_and_a_strangers_is_not_used(monkeypatch):
    import msvcrt

    import win32security as security

    with closing(system.Listener("address")):
        connection = system.connect("address")
        wanted = security.SE_KERNEL_OBJECT, security.DACL_SECURITY_INFORMATION
        assert names_only_this_user(security.GetSecurityInfo(msvcrt.get_osfhandle(connection), *wanted))
        os.close(connection)
        stranger = security.ConvertStringSidToSid("S-1-5-21-1-2-3-1001")
        with monkeypatch.context() as patch, pytest.raises(ConnectionRefusedError, match="another user's"):
            patch.setattr(system.windows, "_user", lambda: stranger)
            system.connect("address")


@pytest.mark.parametrize("text", ["{", "[]", "// mine\n{}", '{"a": 1, "a": 2}', '{"hooks": {"Stop": 1}}'])
def test_settings_that_cannot_be_kept_whole_are_left_alone(project, text):
    (file := CLAUDE.settings_file(project)).parent.mkdir()
    file.write_text(text)
    with pytest.raises(GuardrailError, match="left as it is"):
        command("install", "--project")
    assert file.read_text() == text


def test_a_command_that_does_more_than_the_hook_is_left_alone():
    (file := CLAUDE.settings_file()).parent.mkdir()
    file.write_text(text := json.dumps({"hooks": {"Stop": [{"hooks": [{"command": "make lint && guardrail hook"}]}]}}))
    for verb in ("install", "uninstall"):
        with pytest.raises(GuardrailError, match="by hand"):
            command(verb)
    assert file.read_text() == text


@pytest.mark.parametrize("name", [*client.HOST_VARIABLES.values(), "OPENAI_API_KEY", "PGPASSWORD"])
def test_a_changed_environment_gets_a_process_of_its_own(monkeypatch, name):
    first = client.address()
    monkeypatch.setenv("UNRELATED", "changed")
    assert client.address() == first
    monkeypatch.setenv(name, "changed")
    assert client.address() != first


@needs_claude_code
def test_claude_code_runs_a_harmless_call_and_not_a_refused_one(project, home, logged, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(system, "IS_WINDOWS", True)  # the form without a shell; the next test has the other
        command("install", *PATIENT)
    rules = [{"deny": {"command": "mkdir denied"}}, {"ask": {"command": "mkdir asked"}}]
    (project / "guardrail.yaml").write_text(json.dumps({"risk": {"rules": rules}}))
    commands = ["mkdir denied", "mkdir asked", "mkdir harmless", "ls missing"]
    turns = [shell_call(CLAUDE, text) for text in commands]
    run = run_host(CLAUDE, CLAUDE_CODE, "Fix the failing tests in parser.py", turns, project)
    assert [name for name in ("denied", "asked", "harmless") if (project / name).exists()] == ["harmless"]
    seen = json.dumps(run.requests[-1])
    assert "Guardrail refused" in seen and "appears to have failed" in seen
    assert [row["verdict"]["ran"] for row in logged(gate="risk")] == [False, False, True, True]
    steps = list(read_steps(None))
    assert [step["arguments"]["command"] for step in steps] == commands
    assert {step["task"] for step in [*steps, *logged(gate="risk")]} == {"Fix the failing tests in parser.py"}
    [totals] = json.loads(cli("replay", "--transcripts", "--json").stdout)["gates"]
    assert (totals["steps"], totals["stopped"]) == (4, 2)


@needs_claude_code
def test_claude_code_has_results_withheld_and_is_sent_back_to_work(project, policy):
    gate = {"question": {"type": "noul", "instructions": "Is it private?"}, "actions": {"yes": "deny", "no": "deny"}}
    command(
        "install",
        "--policy",
        str(policy(json.dumps({"gates": {"private": {"when": "tool_result", **gate}}}))),
        *PATIENT,
    )
    (project / "notes.txt").write_text("the launch is on Friday")
    turns = [shell_call(CLAUDE, "cat notes.txt"), ("Read", {"file_path": str(project / "notes.txt")}), UNFINISHED]
    turns += [shell_call(CLAUDE, "cat notes.txt missing")]  # a failure's output cannot be replaced
    run = run_host(CLAUDE, CLAUDE_CODE, "Fix the failing tests in parser.py", turns, project)
    again = run_host(CLAUDE, CLAUDE_CODE, "Go on", [], project, "--continue")
    assert len(run.requests) == len(turns) and not again.requests and "Start a new one" in again.output
    seen = json.dumps(run.requests)
    assert "Guardrail withheld" in seen and "on Friday" not in seen
    assert "looks unfinished" in seen


def failures(host, program):
    return {check.name: check.detail for check in doctor.examine(host, program, None) if not check.ok}


@needs_claude_code
def test_doctor_proves_enforcement_and_reports_a_host_that_ignores_the_reply(logged):
    assert "hook install" in failures(CLAUDE, CLAUDE_CODE)["settings"]
    command("install", *PATIENT)
    assert failures(CLAUDE, CLAUDE_CODE) == {} and logged() == []
    line = Invocation.in_shell([GUARDRAIL, "hook", *PATIENT], blocks=True).command
    noisy = {"type": "command", "command": f"echo Welcome; {line}", "shell": "powershell" if IS_WINDOWS else "bash"}
    CLAUDE.settings_file().write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [noisy]}]}}))
    done = cli("doctor", "--program", CLAUDE_CODE)
    assert done.returncode == 1
    assert "FAILED Claude Code: reply" in done.stdout and "NOT ENFORCED" in done.stdout


def test_doctor_proves_nothing_without_a_working_host_or_in_observe_mode():
    command("install", "--policy", "observe", *PATIENT)
    found = failures(CLAUDE, GUARDRAIL)
    assert "observe" in found["Claude Code: policy"] and "Not proven" in found["Claude Code: enforcement"]


@not_on_windows("the test wraps Codex in a shell script")
@pytest.mark.skipif(not shutil.which("codex"), reason="Codex CLI is not on PATH")
def test_codex_obeys_once_it_runs_the_hook(tmp_path):
    command("install", "--host", "codex", *PATIENT)
    assert "NOT ENFORCED" in failures(HOSTS["codex"], None)["Codex CLI: enforcement"]
    (trusting := tmp_path / "trusting").write_text('#!/bin/sh\nexec codex "$@" --dangerously-bypass-hook-trust\n')
    trusting.chmod(0o700)
    assert failures(HOSTS["codex"], str(trusting)) == {}


@pytest.mark.skipif(not shutil.which("gemini"), reason="Gemini CLI is not on PATH")
def test_gemini_obeys(user, project):
    command("install", "--host", "gemini", *PATIENT)
    (user / ".gemini/trustedFolders.json").write_text(json.dumps({str(project): "TRUST_FOLDER"}))
    assert failures(HOSTS["gemini"], None) == {}


@pytest.mark.parametrize("name", ["risk/encoder.onnx", "joint/encoder.onnx", "asked/calibration.json", "language.npy"])
def test_a_change_to_any_of_the_weights_is_noticed(tmp_path, name):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text("old")
    (watch := Watch()).add_model(tmp_path)
    assert not watch.has_changed()
    file.write_text("newer")
    assert watch.has_changed()
