"""A head on a frozen model: labelled states pull the scores of similar states towards their labels."""

import hashlib
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from guardrail.calls.effects import EFFECTS, HARMLESS
from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.models.calibration import softmax
from guardrail.models.ngrams import table_scores
from guardrail.models.strangers import STRANGER, stranger_cut
from guardrail.questions import Array, Question

Keys = np.typing.NDArray[np.uint32]

BROAD = 1.5  # the sharpness of a head whose labels decide the answer, where others only correct it

_WORD = re.compile(r"\w+")
_SPELLING_WIDTH, _SPELLING_SHARE, _SPELLING_CHARACTERS = 768, 0.15, 2000
_OTHER_SUBCOMMAND = 0.1  # of a label's pull, for the same program with another first argument
_CALL = re.compile(r"tool (?P<tool>[^:]*):|(?:[^:]{0,80} : )?(?:⟨\w+⟩ )?(?P<program>\S*)(?: (?P<first>[a-z][\w:-]*))?")
_FLAG = re.compile(r"(?<!\S)(?:-(\^?\w(?: \^?[a-z])*)(?!\S)|([-—][^\s=]+(?:= (?:true|false|yes|no|none|\d)\b)?))", re.I)
_PLACE = re.compile(r"⟨(?!text)\w+⟩|\blocalhost\b|^[^:]{0,80} : ")
_ARGUMENT = re.compile(r"(?<=[|,] )[\w ]{1,80} =(?: true\b| false\b)?", re.I)
_SAME_VECTOR = 0.9995  # cosine


def features(state: str, reading: Reading) -> Array:
    """A unit vector of what the state means to the model, and of how it is spelled, for names that it does not know."""
    words = _WORD.findall(state[:_SPELLING_CHARACTERS].lower())
    grams = {f" {word} "[at : at + size] for word in words for size in (3, 5) for at in range(len(word) + 3 - size)}
    hashes = np.array([zlib.crc32(gram.encode(errors="replace")) for gram in grams], np.int64)
    spelling = unit_length(
        np.bincount(hashes % _SPELLING_WIDTH, 1 - 2 * (hashes >> 31), _SPELLING_WIDTH).astype(np.float32)
    )
    if reading.meaning is None:
        return spelling
    return np.concatenate(
        [(1 - _SPELLING_SHARE) ** 0.5 * unit_length(reading.meaning), _SPELLING_SHARE**0.5 * spelling]
    )


def call_keys(state: str) -> Keys:
    """Hashes of a rendered call's program or tool, and of its first argument."""
    call = _CALL.match(state)
    names = (call["tool"] or call["program"], call["first"]) if call else ("", "")
    return np.array([zlib.crc32((name or "").encode(errors="replace")) for name in names], np.uint32)


def call_form(state: str) -> int:
    """A hash of a rendered call's program, first argument, flags and places. A tool's arguments count as flags."""
    flags = {flag for letters, word in _FLAG.findall(state) for flag in ([word] if word else letters.split())}
    flags.update(_ARGUMENT.findall(state) if state.startswith("tool ") else ())
    return zlib.crc32(ascii([call_keys(state).tolist(), sorted(flags), sorted(set(_PLACE.findall(state)))]).encode())


@dataclass(frozen=True)
class Head:
    """Kernel regression. It holds a vector for each labelled state, and none of their text."""

    answers: np.typing.NDArray[np.str_]
    vectors: Array
    pulls: Array  # one row per vector, one column per answer
    own_weight: float  # of the frozen model's scores
    sharpness: float  # how fast a pull fades with distance
    keys: Keys | None = None  # with these, a label reaches only calls of the same program or tool
    forms: Keys | None = None  # per vector and answer, the call's form if it was given that label, else 0
    cut: float = -1.0  # a state whose cosine with every vector is below this is a stranger, and in doubt

    @classmethod
    def load(cls, file: Path) -> "Head":
        try:
            with np.load(file) as arrays:
                fields: dict[str, Any] = dict(arrays)
            fields["vectors"] = fields["vectors"].astype(np.float32)
            if "cut" not in fields and fields["sharpness"] == BROAD:  # version 0.1.0 stored none
                fields["cut"] = stranger_cut(fields["vectors"], len(fields["answers"]))
            return cls(**fields)
        except Exception as error:  # a damaged archive raises errors of many kinds
            raise ModelError(f"Cannot load the trained head {file}: {error}") from error

    def save(self, file: Path) -> None:
        fields: dict[str, Any] = asdict(self) | {"vectors": self.vectors.astype(np.float16)}
        np.savez(file, **{name: value for name, value in fields.items() if value is not None})

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {answer: column for column, answer in enumerate(self.answers.tolist())}

    def similarity(self, vectors: Array, keys: Keys | None) -> Array:
        """The kernel, between these vectors and the head's own."""
        near: Array = vectors @ self.vectors.T
        near -= 1
        near *= np.float32(self.sharpness)
        np.exp(near, out=near)
        if keys is not None and self.keys is not None:
            same_program, same_first = (keys[:, None, at] == self.keys[:, at] for at in (0, 1))
            near *= same_program * np.where(same_first, np.float32(1), np.float32(_OTHER_SUBCOMMAND))
        return near

    def apply(self, state: str, reading: Reading, question: Question) -> Reading:
        vector, keys = features(state, reading), None if self.keys is None else call_keys(state)[None]
        near = self.similarity(vector[None], keys)[0]
        pull = near @ self.pulls
        if keys is not None:
            pull = self._keeping_stops(pull, state, vector, softmax(reading.scores[0]))
        return self.adjust(reading, pull, question, is_stranger=self.vectors[near.argmax()] @ vector < self.cut)

    def adjust(self, reading: Reading, pull: Array, question: Question, *, is_stranger: bool) -> Reading:
        """Adds the pull to the reading's scores. For a call, it reaches only the first window."""
        padded, scores = np.append(pull, 0.0), self.own_weight * reading.scores.astype(np.float64)
        scores[: None if self.keys is None else 1] += padded[[self._columns.get(a, -1) for a in question.answers]]
        return replace(reading, scores=scores, doubt=reading.doubt or (STRANGER if is_stranger else None))

    def _keeping_stops(self, pull: Array, state: str, vector: Array, chances: Array) -> Array:
        """A call that the frozen model stops gets a milder effect only from a label on a call of the same form.

        A head without `forms` cannot tell, so there it must be the labelled call itself.
        """
        if chances[: len(HARMLESS)].sum() > 0.5:
            return pull
        if self.forms is None:
            is_labelled = (self.vectors @ vector).max() > _SAME_VECTOR
        else:
            is_labelled = (self.forms == call_form(state)).any(0)
        effect = len(HARMLESS) + int(chances[len(HARMLESS) :].argmax())
        is_no_milder = np.isin(self.answers, EFFECTS[effect:])
        return np.where(is_no_milder, np.maximum(pull, 0), pull * is_labelled)


class WithHead:
    def __init__(self, model: DecisionModel, head: Head) -> None:
        self._model, self._head = model, head
        self.identity = hashlib.sha256(model.identity.encode() + head.pulls.tobytes()).hexdigest()[:16]

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        readings = zip(states, self._model.score(states, question), strict=True)
        return [self._head.apply(state, reading, question) for state, reading in readings]

    def table_scores(self, state: str, question: Question) -> Array | None:
        """The first stage still answers for the programs that no label reaches."""
        keys = self._head.keys
        is_reached = keys is None or call_keys(state)[0] in keys[:, 0]
        return None if is_reached else table_scores(self._model, state, question)


def unit_length(vector: Array) -> Array:
    return (vector / (np.linalg.norm(vector) or 1)).astype(np.float32)
