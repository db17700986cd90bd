"""Which policy holds for an event: the user's own, the host's rules, and the checkout's on top of them."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from guardrail._util.home import USER_POLICY, guardrail_home
from guardrail.adapters.hook import consent
from guardrail.adapters.hook.hosts import HOSTS, Host
from guardrail.adapters.hook.workspace import note_patterns
from guardrail.calls.files import from_system
from guardrail.calls.git import root_of, worktrees_of
from guardrail.errors import PolicyError
from guardrail.policy.hooks import Trust
from guardrail.policy.load import LOCAL_FILE, SHIPPED, Layer, find_policy, load_layers, load_policy
from guardrail.policy.schema import Policy

CANARY = "guardrail-doctor-canary"  # a folder that every policy refuses to make


def layered(own: Sequence[Layer], checkouts: Sequence[Layer]) -> Policy:
    """Merges the checkouts' policies over `own`. One that cannot be used makes every call ask."""
    layers, policy = [*own], load_layers(own)
    for layer in checkouts:
        try:
            policy = load_layers([*layers, layer])
        except Exception as error:  # whatever it is, the user's denials must go on holding
            policy = load_layers([*layers, layer := _unusable(layer.file, error)])
        layers.append(layer)
    return policy


def user_layer(given: str | None, folder: Path) -> Layer:
    own = guardrail_home() / USER_POLICY
    choice = given or (str(own) if os.path.lexists(own) else "default")
    return Layer.read(find_policy(choice if choice in SHIPPED else folder / os.path.expanduser(choice)))


def protected_files(user: Layer) -> list[Path]:
    """Returns the user's policy and every host's settings. A call that changes one of them changes the guard."""
    return [user.file, *(host.settings_file() for host in HOSTS.values())]


def host_layer(host: Host, environment: Mapping[str, str] = os.environ) -> Layer:
    """Returns the host's own rules.

    The user owns the machine, so their request clears a `publish` or `system` call. That does not hold in an
    unattended run, where anybody may have written the prompt.
    """
    is_unattended = "CI" in environment or host.is_unattended(environment)
    return _host_layer(host, *note_patterns(host))._replace(asked_for=() if is_unattended else ("publish", "system"))


@lru_cache(16)
def _host_layer(host: Host, *notes: str) -> Layer:
    canary = {"deny": {"command": f"mkdir *{CANARY}"}, "reason": "This is how `guardrail doctor` tests the hook."}
    own_tools = [{"allow": {"tool": tool}, "repeats": True} for tool in host.own_tools]
    skills = (host.user_folder() / "*/skills/*").as_posix()  # some hosts keep these among the memories
    keeping_notes = [
        {"allow": {"command": shlex.join([verb, pattern])}, "except": {"command": shlex.join([verb, skills])}}
        for verb in (">", ">>", "rm")  # what file tools amount to
        for pattern in notes
    ]
    risk = {"rules": [canary, *own_tools, *keeping_notes], "shells": dict(host.shells)}
    return Layer(Path(host.name), json.dumps({"risk": risk}).encode())


def checkout_policies(folder: Path) -> list[Path]:
    """Finds the policy files from the repository's root down to the folder. Outside one, it finds the nearest."""
    found = []
    for place in (folder, *folder.parents):
        if os.path.lexists(place / LOCAL_FILE):
            found.append(place / LOCAL_FILE)
        if os.path.lexists(place / ".git"):
            if place / LOCAL_FILE not in found and (place / ".git").is_file():  # a worktree lacks untracked files
                found += list(filter(os.path.lexists, in_every_worktree(place / LOCAL_FILE)))[:1]
            return found[::-1]
    return found[:1]


def in_every_worktree(file: Path) -> list[Path]:
    """The file, and its counterparts in the repository's other worktrees."""
    file = file.parent.resolve() / file.name
    if not (root := root_of(from_system(file.parent))):
        return [file]
    trees = [tree for tree in worktrees_of(root) if root in worktrees_of(tree)]  # any folder can claim to be one
    return [file, *(Path(tree, file.relative_to(root)) for tree in trees)]


def checkout_layers(user: Layer, project: Path, cwd: Path) -> list[Layer]:
    """The project's policies, and the rules that stop calls in any other checkout that the agent has moved to."""
    own = checkout_policies(project)
    layers: list[Layer] = []
    for file in dict.fromkeys([*own, *(checkout_policies(cwd) if cwd != project else ())]):
        if os.path.realpath(file) != os.path.realpath(user.file):
            try:
                if not file.is_file():  # reading a pipe would never end
                    raise PolicyError(f"The policy {file} is not a regular file.")
                layer = Layer.read(file)
                if all(layer.content != earlier.content for earlier in layers):  # as in a worktree
                    layers.append(layer._replace(trusted=file in own and _is_trusted(layer)))
            except (PolicyError, OSError) as error:
                layers.append(_unusable(file, error))
    return layers


def trust_in(layer: Layer) -> Trust:
    """How far one of `checkout_layers` applies."""
    if not layer.file.is_file():
        return "unusable"
    try:
        load_policy(layer.file)
    except PolicyError:
        return "unusable"
    if layer.trusted:
        return "trusted"
    return "lapsed" if any(map(consent.was_ever_trusted, in_every_worktree(layer.file))) else "untrusted"


def asking_always(file: Path, reason: str) -> Layer:
    """Returns a layer that makes every call ask. It is untrusted, so the user's own denials still hold."""
    return Layer.of_rules(file, [{"ask": {"tool": "*"}, "reason": reason}])._replace(trusted=False)


def _unusable(file: Path, error: Exception) -> Layer:
    return asking_always(file, f"The checkout's policy cannot be used: {error}")


def _is_trusted(layer: Layer) -> bool:
    return consent.is_trusted(layer.file, layer.content) or any(
        consent.is_trusted(file, layer.content) for file in in_every_worktree(layer.file)[1:]
    )
