"""Kinds of decision model besides the slot model, each named `kind:source`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from pydantic import ValidationError

from guardrail._util.text import shorten
from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.questions import Question
from guardrail.redact import Redactor
from guardrail.steps import describe

AS_SHIPPED = "shipped"  # as a model's name: without anything that the user has trained

_KINDS = {  # where each `Kind` is declared; a module is imported only when its kind is named
    "laya": "guardrail.models.kinds.laya:LAYA",
    "readout": "guardrail.models.kinds.readout:READOUT",
    "lora": "guardrail.models.kinds.readout:LORA",
    "encoder": "guardrail.models.kinds.encoder:ENCODER",
    "jev": "guardrail.models.kinds.hosted:JEV",
    "openai": "guardrail.models.kinds.hosted:OPENAI",
}
_LONGEST_CAUSE = 400


@dataclass(frozen=True)
class Kind:
    """What a kind of model declares about itself. Each function takes what follows `kind:` in the model's name."""

    load: Callable[[str, Redactor], DecisionModel]  # a model on a server puts its input through the redactor
    is_local: Callable[[str], bool] = lambda source: False  # whether its input stays in this process
    labelled_by: str = "judge"  # how the log marks its answers as a judge
    takes_lora: bool = False  # whether `guardrail train --full` can tune it

    @staticmethod
    def of(name: str) -> "Kind | None":
        return resolve_name(_KINDS[kind]) if (kind := kind_of(name)) else None


def kind_of(name: str) -> str | None:
    kind, colon, _ = name.partition(":")
    return kind if colon and kind in _KINDS else None


def resolve(name: str | os.PathLike[str], folder: Path) -> str:
    """Makes the folder in a model's name absolute. In `kind:source`, only a local folder that exists is changed."""
    text = os.fspath(name)
    if not (kind := kind_of(text)):
        return text if text == AS_SHIPPED else os.path.normpath(folder / os.path.expanduser(text))
    source, mark, options = text.removeprefix(f"{kind}:").partition("?")
    path = os.path.normpath(folder / os.path.expanduser(source))
    return f"{kind}:{path}{mark}{options}" if source and os.path.isdir(path) and not is_remote(text) else text


def load_kind(name: str, redact: Redactor) -> DecisionModel:
    kind, _, source = name.partition(":")
    with failing_as(f"Cannot load {bare(name)}"):
        return _Checked(bare(name), resolve_name(_KINDS[kind]).load(source, redact))


def is_remote(name: str) -> bool:
    """Whether the model's input leaves this process for a server."""
    kind = Kind.of(name)
    return kind is not None and not kind.is_local(name.partition(":")[2])


def bare(name: str) -> str:
    """Returns the name without its options, for messages. A URL among them may hold a password."""
    return name.partition("?")[0]


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Turns a fault into a ModelError. The libraries behind the kinds raise errors of every class."""
    try:
        yield
    except Exception as error:
        raise ModelError(f"{what}: {shorten(_cause(error), _LONGEST_CAUSE)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return describe(error)
    if type(error).__name__ == "SafetensorError":  # the base install cannot import it
        return f"its weights are damaged ({error})."
    return f"{error} is missing." if isinstance(error, KeyError) else str(error) or type(error).__name__


class _Checked:
    """Holds every kind to the same contract: finite scores, or a ModelError."""

    def __init__(self, name: str, model: DecisionModel) -> None:
        self._name, self._model, self.identity = name, model, model.identity

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        with failing_as(f"{self._name} failed"):
            readings = self._model.score(states, question)
            if not all(np.isfinite(reading.scores).all() for reading in readings):
                raise ModelError("its scores are not numbers, so its weights are damaged")
            return readings
