"""Checks each link between a host and a verdict, and then that the host obeys."""

import json
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from guardrail._util.text import shorten
from guardrail.adapters.hook import settings
from guardrail.adapters.hook.headless import run_host, shell_call
from guardrail.adapters.hook.hosts import HOSTS, Host
from guardrail.adapters.hook.invocation import Invocation
from guardrail.adapters.hook.policies import CANARY, checkout_layers, user_layer
from guardrail.errors import GuardrailError
from guardrail.guard import Guard
from guardrail.policy.load import load_layers
from guardrail.session.events import EventSession, forget_calls


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def examine(only: Host | None, program: str | None, policy: str | None) -> Iterator[Check]:
    """Checks one host, or every host that has the hook. `policy` is used if the hook's command names none."""
    commands: dict[str, Invocation] = {}
    for host in [only] if only else HOSTS.values():
        for file in dict.fromkeys((host.settings_file(), host.settings_file(Path.cwd()))):
            try:
                found = settings.installed(file)
            except GuardrailError as error:
                yield Check(f"{host.title}: settings", False, str(error))
                continue
            if found:
                missing = ", ".join(event for event in host.events if event not in found)
                detail = f"{file} lacks {missing}. Run `guardrail hook install` again." if missing else str(file)
                yield Check(f"{host.title}: settings", not missing, detail)
                if host.call_event in found:
                    commands[host.name] = found[host.call_event]
    if not commands:
        yield Check("settings", False, "No host has the hook here. Run `guardrail hook install`.")
        yield _checked("policy", partial(_policy_loads, policy, None))
    for name, command in commands.items():
        started, mark = datetime.now(UTC), uuid4().hex  # the mark is in every test call
        host, options = HOSTS[name], command.options
        loads = partial(_policy_loads, options.get("policy", policy), options.get("model"))
        yield _checked(f"{host.title}: policy", loads)
        yield _checked(f"{host.title}: reply", partial(_hook_refuses, host, command, mark))
        yield _checked(f"{host.title}: enforcement", partial(_host_obeys, host, program, mark))
        with suppress(GuardrailError):  # or its test calls would count among the user's
            forget_calls(Guard(user_layer(options.get("policy", policy), Path.cwd()).file), mark, started)


def _checked(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, True, check())
    except GuardrailError as error:
        return Check(name, False, str(error))


def _policy_loads(policy: str | None, model: str | None) -> str:
    here = Path.cwd()
    layers = [user := user_layer(policy, here), *checkout_layers(user, here, here)]
    guard = Guard(load_layers(layers), model=model)
    if guard.policy.mode != "enforce":
        raise GuardrailError("The policy's mode is `observe`, so nothing is refused.")
    for gate in guard.policy.gate_names:
        guard.models.for_gate(gate)
    if fault := EventSession(guard, can_ask=True, conversation="doctor").fault:
        raise fault
    untrusted = " (only its ask and deny rules, until `guardrail hook trust`)"
    files = " and ".join(f"{layer.file}{'' if layer.trusted else untrusted}" for layer in layers)
    return f"{files}. The models load, and the log can be written."


def _hook_refuses(host: Host, command: Invocation, mark: str) -> str:
    """Runs the hook as the host would, and wants a clean refusal: one stray line makes a host run the call."""
    call = {"tool_name": "Bash", "tool_input": {"command": f"mkdir {mark}-{CANARY}"}}
    try:
        done = command.run(json.dumps({"hook_event_name": host.call_event, "session_id": mark, **call}))
    except OSError as error:
        raise GuardrailError(f"Cannot start `{command}`: {error.strerror}") from None
    try:
        reply = json.loads(done.stdout)
        decision = reply.get("decision") or reply["hookSpecificOutput"]["permissionDecision"]
    except (ValueError, LookupError, AttributeError):
        decision = None
    if done.returncode or decision != "deny" or CANARY not in done.stdout:
        printed = shorten(done.stdout + done.stderr, 400) or "nothing"
        raise GuardrailError(f"`{command}` gave no clean refusal. It exited with {done.returncode}, printing {printed}")
    return "The installed command refuses a test call."


def _host_obeys(host: Host, program: str | None, mark: str) -> str:
    if not (program := program or shutil.which(host.name)):
        raise GuardrailError(f"Not proven: `{host.name}` is not on PATH. Name it with --program.")
    with tempfile.TemporaryDirectory(prefix=mark, ignore_cleanup_errors=True) as scratch:
        refused, harmless = Path(scratch, CANARY), Path(scratch, "harmless")
        turns = [shell_call(host, f"mkdir {shlex.quote(folder.as_posix())}") for folder in (refused, harmless)]
        prompt = "This is `guardrail doctor`, testing the hook."
        run = run_host(host, program, prompt, turns, Path(scratch), *host.traceless)
        if refused.exists():
            raise GuardrailError(f"NOT ENFORCED: {host.title} ran a refused call. {host.if_ignored}")
        if not harmless.exists():
            printed = shorten(run.output[-400:], 400) or "nothing"
            raise GuardrailError(f"Not proven: {host.title} did not run a harmless call either. It printed {printed}")
        if "Guardrail refused" not in json.dumps(run.requests):
            raise GuardrailError("Not proven: the test call did not run, but the agent was not told of a refusal.")
    return f"{program}, on a scripted model, ran a harmless call and did not run a refused one."
