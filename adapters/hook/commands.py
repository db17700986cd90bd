"""`guardrail hook` and its subcommands, and `guardrail doctor`."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from guardrail._util.text import printable
from guardrail.adapters.hook import client, consent, process, settings
from guardrail.adapters.hook.hosts import DEFAULT_HOST, HOSTS, Host
from guardrail.adapters.hook.policies import checkout_policies, in_every_worktree
from guardrail.cli.common import JsonOption, ModelOption, PolicyOption, check_model, print_json, print_table
from guardrail.errors import GuardrailError, PolicyError
from guardrail.models.kinds import resolve
from guardrail.policy.load import LOCAL_FILE, SHIPPED, Layer, find_policy, load_layers, load_policy

if TYPE_CHECKING:
    HostName = str
else:
    HostName = Literal[tuple(HOSTS)]
HostOption = Annotated[HostName, typer.Option(help="The coding agent.")]
ProjectOption = Annotated[bool, typer.Option("--project", help="Use this folder's settings, and not your own.")]
SkipPromptsOption = Annotated[
    bool, typer.Option("--skip-prompts", help="Skip the agent's own prompts for confident harmless calls.")
]
TimeoutOption = Annotated[
    float,
    typer.Option(
        min=client.MIN_TIMEOUT, max=client.MAX_TIMEOUT, help="Ask if there is no verdict after this many seconds."
    ),
]

hook = typer.Typer()


@hook.callback(invoke_without_command=True)
def answer(
    context: typer.Context,
    host: Annotated[
        HostName | None, typer.Option(help="The coding agent. By default it is told from the event.")
    ] = None,
    policy: PolicyOption = None,
    model: ModelOption = None,
    timeout: TimeoutOption = client.DEFAULT_TIMEOUT,
    skip_prompts: SkipPromptsOption = False,
) -> None:
    """Guard a coding agent. Start with `guardrail hook install`.

    Without a subcommand, it answers one of the agent's events, which it reads from standard input.
    """
    if context.invoked_subcommand is None:
        client.run({"host": host, "policy": policy, "model": model, "timeout": timeout, "skip_prompts": skip_prompts})
    elif host or policy or model or skip_prompts or timeout != client.DEFAULT_TIMEOUT:
        raise GuardrailError(f"Put the options after `{context.invoked_subcommand}`.")


@hook.command()
def install(
    host: HostOption = DEFAULT_HOST.name,
    project: ProjectOption = False,
    policy: PolicyOption = None,
    model: ModelOption = None,
    timeout: TimeoutOption = client.DEFAULT_TIMEOUT,
    skip_prompts: SkipPromptsOption = False,
) -> None:
    """Add the hook to a coding agent's settings."""
    check_model(model)
    if skip_prompts and not HOSTS[host].can_skip_prompts:
        raise GuardrailError(f"{HOSTS[host].title} does not let a hook skip its prompts.")
    options = ["--skip-prompts"] if skip_prompts else []
    if policy:
        load_policy(policy_file := find_policy(policy))
        options += ["--policy", policy if policy in SHIPPED else str(policy_file)]
    if model:
        options += ["--model", resolve(model, Path.cwd())]
    if timeout != client.DEFAULT_TIMEOUT:
        options += ["--timeout", f"{timeout:g}"]
    file = _settings_file(HOSTS[host], project)
    print(f"{'Installed' if settings.install(HOSTS[host], file, options, timeout) else 'Already'} in {file}.")
    print(f"{HOSTS[host].after_install.format(title=HOSTS[host].title)}, then run `guardrail doctor`.")


@hook.command()
def uninstall(host: HostOption = DEFAULT_HOST.name, project: ProjectOption = False) -> None:
    """Take the hook out of a coding agent's settings."""
    file = _settings_file(HOSTS[host], project)
    print(f"Removed from {file}." if settings.uninstall(file) else f"The hook is not in {file}.")
    process.stop(Path(client.hook_folder()))


@hook.command()
def trust(
    path: Annotated[Path, typer.Argument(help="A checkout, or its policy.")] = Path(),
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the trust back.")] = False,
) -> None:
    """Let all of a checkout's policy apply, until the file changes.

    Until you trust it, a checkout's policy can only make the guard stricter.
    """
    file = next(reversed(checkout_policies(path.resolve())), None) if path.is_dir() else path.absolute()
    if file is None or file.name != LOCAL_FILE:
        raise PolicyError(f"There is no {LOCAL_FILE} at {path.absolute()}.")
    if revoke:
        for counterpart in in_every_worktree(file):
            consent.distrust(counterpart)
        print(f"Only the ask and deny rules of {file} apply.")
        return
    load_layers([layer := Layer.read(file)])
    consent.trust(file, layer.content)
    print(f"All of {file} applies, until it changes.")


@hook.command()
def allow(
    code: Annotated[
        str | None, typer.Argument(help="The code in the refusal. Without it, the calls are listed.")
    ] = None,
    policy: PolicyOption = None,
) -> None:
    """Allow one refused call, once, in a coding agent that cannot ask you itself."""
    from guardrail.adapters.hook.guards import installed_guard
    from guardrail.guard import Guard
    from guardrail.session.events import allow_by_code, calls_by_code

    guard = Guard(policy) if policy else installed_guard(Path.cwd(), log=True) or Guard("default")
    if code:
        print(f"The agent may now repeat this call once: {printable(allow_by_code(guard, code, getpass.getuser()))}")
    elif calls := calls_by_code(guard):
        print_table(("code", "call"), calls.items())
    else:
        print("No refused call is waiting.")


@hook.command()
def stop() -> None:
    """End the hook's background process. The next event starts another."""
    process.stop(Path(client.hook_folder()))


def doctor(
    host: Annotated[
        HostName | None, typer.Option(help="The coding agent. By default, each one that has the hook.")
    ] = None,
    program: Annotated[
        str | None, typer.Option(metavar="FILE", help="The coding agent's program, if it is not on PATH.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Prove that your coding agent does not run a call that the hook refuses.

    The exit status is 0 only if every check passes.
    """
    from guardrail.adapters.hook.doctor import examine

    only = HOSTS[host or DEFAULT_HOST.name] if host or program else None
    checks = []
    for check in examine(only, program, os.environ.get("GUARDRAIL_POLICY")):
        checks.append(check)
        if not as_json:
            print(f"{'ok' if check.ok else 'FAILED':7}{check.name}: {printable(check.detail)}", flush=True)
    passed = all(check.ok for check in checks)
    if as_json:
        print_json({"ok": passed, "checks": [check._asdict() for check in checks]})
    raise typer.Exit(0 if passed else 1)


def _settings_file(host: Host, in_project: bool) -> Path:
    return host.settings_file(Path.cwd() if in_project else None)
