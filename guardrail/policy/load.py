"""Finds a policy, merges it over the shipped default, and explains what is wrong with it."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, Self, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from guardrail.errors import PolicyError
from guardrail.models.kinds import resolve
from guardrail.policy.document import Document, Location
from guardrail.policy.schema import Policy
from guardrail.steps import STEP_TYPES

LOCAL_FILE = "guardrail.yaml"
SHIPPED = ("default", "strict", "observe")
_MOST_READ = 2**21  # past a policy's limit, which `Document` reports


def shipped_file(name: str) -> Path:
    return Path(str(files("guardrail.policies") / name))


def find_policy(given: str | os.PathLike[str] | None = None) -> Path:
    """The argument, else GUARDRAIL_POLICY, else ./guardrail.yaml, else the default. A shipped policy's name will do."""
    choice = given or os.environ.get("GUARDRAIL_POLICY") or (LOCAL_FILE if os.path.lexists(LOCAL_FILE) else "default")
    return shipped_file(f"{choice}.yaml") if str(choice) in SHIPPED else Path(choice).expanduser().absolute()


class Layer(NamedTuple):
    """A policy file as it was read. Of one that is not trusted, only the ask and deny rules and `production` count."""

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
    """The first extends the shipped default, and each further one those before it."""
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
        problems: dict[Location, str] = {}
        for problem in error.errors():
            location = _locate(problem["loc"], default, document.value)
            cause = _explain(problem)
            if location not in problems or "Did you mean" in cause:  # a union fails once for each of its members
                problems[location] = f"{document.at(location)}: {_dotted(location)}: {cause}"
        deepest = [text for at, text in problems.items() if not any(o[: len(at)] == at != o for o in problems)]
        raise PolicyError("\n".join(deepest)) from None


def _anchor_models(policy: dict[str, Any], folder: Path) -> None:
    """A model's folder is relative to the policy that names it."""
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


def _locate(path: Location, default: Any, own: Any) -> Location:
    """Where an error in the merged policy lies in the user's file."""
    location: list[str | int] = []
    for key in path:
        if isinstance(key, int) and isinstance(own, list):
            key -= len(default or ())
            own, default = own[key], None
        elif isinstance(own, dict) and key in own:
            own, default = own[key], default.get(key) if isinstance(default, dict) else None
        else:
            continue
        location.append(key)
    return tuple(location)


def _dotted(location: Location) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in location).lstrip(".") or "policy"


def _explain(problem: ErrorDetails) -> str:
    *parents, last = problem["loc"] or ("",)
    if problem["type"] == "extra_forbidden":
        return f"unknown key. {_suggest(str(last), _keys_at(Policy, parents))}"
    if problem["type"] == "literal_error" and not isinstance(problem["input"], dict | list):
        options = re.findall(r"\w+", problem["ctx"]["expected"].replace(" or ", " "))
        return f"`{problem['input']}` is not valid here. {_suggest(str(problem['input']), options)}"
    if problem["type"] == "missing":
        return f"`{last}` is missing"
    if problem["type"] == "model_type":
        return f"expected a map with keys such as {', '.join(_keys_at(Policy, list(problem['loc']))[:3])}"
    return problem["msg"].removeprefix("Value error, ")


def _suggest(name: str, valid: list[str]) -> str:
    nearest = "".join(f"Did you mean `{match}`? " for match in get_close_matches(name.lower(), valid, 1, 0))
    return f"{nearest}Valid: {', '.join(valid)}."


def _keys_at(section: type[BaseModel], path: list[str | int]) -> list[str]:
    """The keys of the section that a path leads to."""
    fields = {field.alias or name: field.annotation for name, field in section.model_fields.items()}
    for at, key in enumerate(path):
        if key in fields and (inner := next(_sections_in(fields[str(key)]), None)):
            return _keys_at(inner, path[at + 1 + (get_origin(fields[str(key)]) is dict) :])
    return list(fields)


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
