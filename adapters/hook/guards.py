"""Which policy holds for an event: the user's own, and the checkout's on top of it."""

import os
import shlex
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from guardrail._util.hashing import fingerprint
from guardrail._util.home import USER_POLICY, guardrail_home
from guardrail.adapters.hook import consent
from guardrail.adapters.hook.hosts import HOSTS, NOTE_TOOLS, Host
from guardrail.adapters.hook.watch import Watch
from guardrail.errors import LogError, PolicyError
from guardrail.gates.selection import Models
from guardrail.guard import Guard
from guardrail.policy.load import LOCAL_FILE, SHIPPED, Layer, find_policy, load_layers
from guardrail.policy.schema import Policy

CANARY = "guardrail-doctor-canary"  # a file that every policy refuses to touch


def user_layer(given: str | None, folder: Path) -> Layer:
    own = guardrail_home() / USER_POLICY
    choice = given or (str(own) if os.path.lexists(own) else "default")
    return Layer.read(find_policy(choice if choice in SHIPPED else folder / os.path.expanduser(choice)))


def checkout_policy(folder: Path) -> Path | None:
    """The nearest one, up to the root of the repository."""
    for place in (folder, *folder.parents):
        if os.path.lexists(place / LOCAL_FILE):
            return place / LOCAL_FILE
        if os.path.lexists(place / ".git"):
            break
    return None


def checkout_layers(user: Layer, project: Path, cwd: Path) -> list[Layer]:
    """The project's policy, and the rules that stop calls in any other checkout that the agent has moved to."""
    own, layers = checkout_policy(project), []
    for file in dict.fromkeys(filter(None, [own, checkout_policy(cwd) if cwd != project else None])):
        if os.path.realpath(file) != os.path.realpath(user.file):
            try:
                if not file.is_file():  # reading a pipe would never end
                    raise PolicyError(f"The policy {file} is not a regular file.")
                layer = Layer.read(file)
                layers.append(layer._replace(trusted=file == own and consent.is_trusted(file, layer.content)))
            except (PolicyError, OSError) as error:
                layers.append(_asking_always(file, error))
    return layers


class Guards:
    """Files are read for every event, and a guard is built for every new content. Guards share their models."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._models: dict[str, Models] = {}
        self.get = lru_cache(32)(self._build)

    def _build(self, host_name: str, model: str | None, user: Layer, *checkouts: Layer) -> Guard:
        layers = [user, _host_layer(HOSTS[host_name])]
        policy = load_layers(layers)
        for layer in checkouts:
            try:
                policy = load_layers([*layers, layer])
            except Exception as error:  # whatever it is, the user's denials must go on holding
                policy = load_layers([*layers, layer := _asking_always(layer.file, error)])
            layers.append(layer)
        settings = [host.settings_file() for host in HOSTS.values()]
        models = self._models_for(policy, model)
        guard = Guard(policy, model=models, approver="interrupt", protect=[user.file, *settings])
        if guard.log and (file := guard.log.database.file):
            with suppress(LogError), guard.log.database.transaction():  # creates it
                self._watch.add_open(file)
        return guard

    def _models_for(self, policy: Policy, model: str | None) -> Models:
        gates = [(gate, policy.model_for(gate), policy.question_key(gate)) for gate in policy.gate_names]
        key = fingerprint([model, gates, policy.log.redact.model_dump()])
        if key not in self._models:
            models = Models(policy, model)
            for folder in models.folders:
                self._watch.add_model(folder)
            self._models.setdefault(key, models)
        return self._models[key]


def _host_layer(host: Host) -> Layer:
    canary = {"deny": {"command": f"touch *{CANARY}"}, "reason": "This is how `guardrail doctor` tests the hook."}
    own_tools = [{"allow": {"tool": tool}, "repeats": True} for tool in host.own_tools]
    notes = [
        {"allow": {"tool": tool, "command": shlex.join([redirection, pattern])}}
        for tool, redirection in NOTE_TOOLS.items()
        for pattern in host.note_patterns()
    ]
    return Layer.of_rules(Path(host.name), [canary, *own_tools, *notes])


def _asking_always(file: Path, error: Exception) -> Layer:
    """Stands in for a checkout's policy that cannot be read. The user's own denials go on holding."""
    rule = {"ask": {"tool": "*"}, "reason": f"The checkout's policy cannot be used: {error}"}
    return Layer.of_rules(file, [rule])._replace(trusted=False)
