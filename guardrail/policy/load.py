"""Finds a policy, and merges it over the shipped default."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from guardrail.errors import PolicyError
from guardrail.models.kinds import resolve
from guardrail.policy.document import Document
from guardrail.policy.problems import explain
from guardrail.policy.schema import Policy
from guardrail.steps import STEP_TYPES

LOCAL_FILE = "guardrail.yaml"
SHIPPED = ("default", "strict", "observe")
_MOST_READ = 2**21  # past a policy's limit, which `Document` reports


def shipped_file(name: str) -> Path:
    return Path(str(files("guardrail.policies") / name))


def find_policy(given: str | os.PathLike[str] | None = None) -> Path:
    """Returns the given file, else GUARDRAIL_POLICY, else ./guardrail.yaml, else the default.

    The name of a shipped policy, such as `strict`, may stand for a file.
    """
    choice = given or os.environ.get("GUARDRAIL_POLICY") or (LOCAL_FILE if os.path.lexists(LOCAL_FILE) else "default")
    return shipped_file(f"{choice}.yaml") if str(choice) in SHIPPED else Path(choice).expanduser().absolute()


class Layer(NamedTuple):
    """A policy file as it was read. Of an untrusted one, only `production` and the rules that stop calls count."""

    file: Path
    content: bytes
    trusted: bool = True
    asked_for: tuple[str, ...] = ()  # a host's default for `risk.asked_for`

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            with file.open("rb") as opened:
                return cls(file, opened.read(_MOST_READ))
        except OSError as error:
            raise PolicyError(f"Cannot read the policy {file}: {error.strerror}") from None

    @classmethod
    def of_rules(cls, file: Path, rules: Sequence[Mapping[str, Any]]) -> Self:
        return cls(file, json.dumps({"risk": {"rules": rules}}).encode())


def load_policy(file: Path) -> Policy:
    return load_layers([Layer.read(file)])


def load_layers(layers: Sequence[Layer]) -> Policy:
    """Merges the first layer over the shipped default, and each further one over those before it."""
    settings = {} if layers[0].file == shipped_file("default.yaml") else _default()
    written: set[str] = set()  # the effects whose action the user has chosen
    for layer in layers:
        document = Document(str(layer.file), layer.content)
        if not isinstance(document.value, dict):
            raise PolicyError(f"{document.at(())}: a policy is a map of settings that starts with `version: 1`")
        _anchor_models(document.value, layer.file.parent)
        policy = _validate(settings, document)
        if layer.trusted:
            settings = _merge(settings, document.value)
            if layer.file != shipped_file("default.yaml"):
                written.update((document.value.get("risk") or {}).get("actions") or ())
        else:
            settings = _merge(settings, _what_only_stops(document.value))
            policy = Policy.model_validate(settings)
    asked_for = settings["risk"].get("asked_for", [effect for layer in layers for effect in layer.asked_for])
    risk = policy.risk.model_copy(update={"asked_for": [effect for effect in asked_for if effect not in written]})
    return policy.model_copy(update={"risk": risk}) if asked_for else policy


def _what_only_stops(policy: dict[str, Any]) -> dict[str, Any]:
    risk = policy.get("risk") or {}
    rules = [rule | {"unless_denied": True} for rule in risk.get("rules") or [] if rule.get("allow") is None]
    return {"risk": {"rules": rules, "production": risk.get("production") or []}}


def _validate(default: dict[str, Any], document: Document) -> Policy:
    try:
        return Policy.model_validate(_merge(default, document.value))
    except ValidationError as error:
        raise PolicyError(explain(error, default, document)) from None


def _anchor_models(policy: dict[str, Any], folder: Path) -> None:
    """Makes the folders of models absolute. They are relative to the policy that names them."""
    own_gates = policy["gates"].values() if isinstance(policy.get("gates"), dict) else ()
    for section in (policy, *map(policy.get, (*STEP_TYPES, "judge")), *own_gates):
        if isinstance(section, dict) and isinstance(section.get("model"), str):
            section["model"] = resolve(section["model"], folder)


@cache
def _default() -> dict[str, Any]:
    return dict(Document("default.yaml", shipped_file("default.yaml").read_bytes()).value, tests=[])


def _merge(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        extended = {key: value for key, value in base.items() if key != "asked_for"}  # that list is replaced
        return {**base, **{key: _merge(extended.get(key), value) for key, value in own.items()}}
    if isinstance(base, list) and isinstance(own, list):
        return [*base, *own]
    return base if own is None and isinstance(base, dict | list) else own  # a heading with nothing under it
