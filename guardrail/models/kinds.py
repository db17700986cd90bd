"""Kinds of decision model besides the slot model, each named `kind:source`."""

import os
from importlib import import_module
from pathlib import Path

from guardrail.errors import ModelError
from guardrail.extras import MissingExtra
from guardrail.models import DecisionModel
from guardrail.redact import Redactor

AS_SHIPPED = "shipped"  # as a model's name: without anything that the user has trained

# Each module has `load(kind, source, redact) -> DecisionModel`.
_MODULES = {
    "laya": "laya",
    "readout": "readout",
    "lora": "readout",
    "encoder": "encoder",
    "jev": "hosted",
    "openai": "hosted",
}


def kind_of(name: str) -> str | None:
    kind, colon, _ = name.partition(":")
    return kind if colon and kind in _MODULES else None


def resolve(name: str | os.PathLike[str], folder: Path) -> str:
    """Makes a model's folder absolute. A kind's source counts as a folder if there is one of that name."""
    text = os.fspath(name)
    if not (kind := kind_of(text)):
        return text if text == AS_SHIPPED else os.path.normpath(folder / os.path.expanduser(text))
    source, mark, options = text.removeprefix(f"{kind}:").partition("?")
    path = os.path.normpath(folder / os.path.expanduser(source))
    return f"{kind}:{path}{mark}{options}" if source and os.path.isdir(path) else text


def load_kind(name: str, redact: Redactor) -> DecisionModel:
    """A kind that sends text to a server puts it through `redact` first."""
    kind, _, source = name.partition(":")
    try:
        model: DecisionModel = import_module(f"guardrail.models.{_MODULES[kind]}").load(kind, source, redact)
    except MissingExtra as error:
        raise ModelError(f"Cannot load {name}. {error}") from None
    return model
