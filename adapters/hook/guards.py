"""The guard and the policies that the hook would use in a folder. The core finds this module as an entry point."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from guardrail._util.home import USER_POLICY, guardrail_home
from guardrail.adapters.hook import settings
from guardrail.adapters.hook.hosts import DEFAULT_HOST, HOSTS, Host
from guardrail.adapters.hook.policies import checkout_layers, host_layer, layered, protected_files, trust_in, user_layer
from guardrail.adapters.hook.workspace import additional_folders
from guardrail.errors import GuardrailError
from guardrail.guard import Guard
from guardrail.policy.hooks import Installation
from guardrail.policy.load import Layer
from guardrail.policy.schema import Policy


def installed_guard(folder: Path, model: str | None = None, *, log: bool = False) -> Guard | None:
    """Returns the guard that the hook would use in the folder, or None if the user has neither hook nor policy."""
    if not (installed := next(_installed(folder), None)) and not os.path.lexists(guardrail_home() / USER_POLICY):
        return None
    host, _, options = installed or (DEFAULT_HOST, None, {})
    return _guard_of(host, options, folder, model, log)


def guard_for_transcripts(folder: Path, model: str | None) -> Guard:
    """Returns the hook's guard for the folder, even before it is installed. Tools are named as in Claude Code."""
    return _guard_of(DEFAULT_HOST, _installed_options(folder), folder, model, log=False)


def _guard_of(host: Host, options: dict[str, str], folder: Path, model: str | None, log: bool) -> Guard:
    user = _user_layer(options, folder)
    policy = layered([user, host_layer(host)], checkout_layers(user, folder, folder))
    risk = policy.risk.model_copy(update={"workspace": [*policy.risk.workspace, *additional_folders(host, folder)]})
    policy = policy.model_copy(update={"risk": risk})
    return Guard(
        policy, model=model or options.get("model"), log=log, approver="interrupt", protect=protected_files(user)
    )


def installations(folder: Path) -> Iterator[Installation]:
    """Each place where the hook is installed, and the policies that it would use in the folder."""
    for host, file, options in _installed(folder):
        user = _user_layer(options, folder)
        checkouts = checkout_layers(user, folder, folder)
        trust = {layer.file: trust_in(layer) for layer in checkouts}
        yield Installation(host.title, file, options.get("model"), user.file, trust, _layered(user, *checkouts))


def policy_file(folder: Path) -> Path:
    """The user's policy that the hook uses in the folder, or would if it were installed."""
    return _user_layer(_installed_options(folder), folder).file


def own_policy(agent: str | None, project: Path) -> str | None:
    """The user's policy for that agent's hook, which need not exist yet. None for an agent that has no hook."""
    if not (host := HOSTS.get(agent or "")):
        return None
    for file in (host.settings_file(project), host.settings_file()):
        for command in settings.installed(file).values():
            if given := command.options.get("policy"):
                return given
    return os.environ.get("GUARDRAIL_POLICY") or str(guardrail_home() / USER_POLICY)


def with_checkouts(user: Layer, project: Path, cwd: Path) -> Policy:
    """The user's policy, with those that the hook adds to it in that project."""
    return _layered(user, *checkout_layers(user, project, cwd))


@lru_cache(32)
def _layered(user: Layer, *checkouts: Layer) -> Policy:
    return layered([user], checkouts)


def _user_layer(options: dict[str, str], folder: Path) -> Layer:
    return user_layer(options.get("policy") or os.environ.get("GUARDRAIL_POLICY"), folder)


def _installed_options(folder: Path) -> dict[str, str]:
    return next((options for *_, options in _installed(folder)), {})


def _installed(folder: Path) -> Iterator[tuple[Host, Path, dict[str, str]]]:
    """Each host that has the hook here, with its settings and the options of its command."""
    for host in HOSTS.values():
        for file in dict.fromkeys((host.settings_file(folder), host.settings_file())):
            with suppress(GuardrailError):
                if command := settings.installed(file).get(host.call_event):
                    yield host, file, command.options
