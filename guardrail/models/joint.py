"""The joint model at run time: an int8 encoder that reads a state and a question together."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from guardrail._util.text import as_text, encodable, name_in_words
from guardrail.errors import ModelError
from guardrail.models import Reading
from guardrail.models.calibrated import SHIPPED
from guardrail.models.slot import TOKENIZER_FILE, Manifest, identity_of, open_graph
from guardrail.models.text import MAX_CHARACTERS_PER_TOKEN
from guardrail.questions import Array, Question

FOLDER, GRAPH = "joint", "encoder.onnx"
_LONGEST_CLAIM = 128  # tokens
_OVERLAP = 24  # tokens
_loaded: dict[str, "JointModel"] = {}  # by identity


def claims(question: Question) -> list[str]:
    """The texts that are each read with the state: one for a yes/no question, and otherwise one for each answer."""
    instructions, descriptions = as_text(question.instructions or ""), question.descriptions
    if question.type == "noul":
        notes = [f"{word}: {descriptions[a]}" for a, word in (("true", "Yes"), ("false", "No")) if descriptions[a]]
        return [" ".join([instructions, *notes]).strip()]
    if question.type == "score":
        return [f"{instructions} Level: {text or int(level) + 1}".strip() for level, text in descriptions.items()]
    names = (name_in_words(answer) + (f" ({text})" if text else "") for answer, text in descriptions.items())
    return [f"{instructions} Answer: {name}".strip() for name in names]


class PairTokenizer:
    """Cuts a state into overlapping windows of token ids, each followed by a claim."""

    def __init__(self, file: Path, window: int, max_windows: int) -> None:
        self._tokenizer = Tokenizer.from_file(str(file))
        self._tokenizer.encode_special_tokens = True  # a literal "[SEP]" is text
        self._start, self._separator = self._tokenizer.encode("").ids
        self._window, self._max_windows = window, max_windows

    def ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(encodable(text), add_special_tokens=False).ids)

    def pairs(self, state: str, texts: Sequence[str]) -> tuple[list[list[list[int]]], bool]:
        """For each window, its pair with each claim; and whether they hold all of the state and the claims."""
        limit = self._window * self._max_windows * MAX_CHARACTERS_PER_TOKEN
        ids, asked = self.ids(state[:limit]), [self.ids(text[:limit]) for text in texts]
        longest = max(map(len, asked))
        width = self._window - 3 - min(longest, _LONGEST_CLAIM)
        starts = range(0, max(len(ids) - _OVERLAP, 1), width - _OVERLAP)
        windows = [[self._start, *ids[at : at + width], self._separator] for at in starts[: self._max_windows]]
        pairs = [[[*window, *claim[-_LONGEST_CLAIM:], self._separator] for claim in asked] for window in windows]
        return pairs, len(state) <= limit and len(starts) <= self._max_windows and longest <= _LONGEST_CLAIM


class JointModel:
    """Scores how well the state bears out each claim. It does not tell whether the state is in English.

    Each pair runs alone: with dynamic int8, a batch would make a score depend on its neighbours.
    """

    def __init__(self, folder: Path) -> None:
        try:
            manifest = Manifest.read(folder)
            if identity_of([folder / GRAPH]) != manifest.identity:
                raise ValueError("its weights do not match the hash in model.json")
            self._graph = open_graph(folder / GRAPH)
            self.tokenizer = PairTokenizer(folder / TOKENIZER_FILE, manifest.window, manifest.max_windows)
        except Exception as error:  # ONNX Runtime and tokenizers raise bare Exceptions
            raise ModelError(f"Cannot load the model in {folder}: {error}") from error
        self.identity = manifest.identity
        self._run = lru_cache(2048)(self._encode)
        manifest.check_for_drift(self.vector, folder)

    def reads_whole(self, state: str, question: Question) -> bool:
        return self.tokenizer.pairs(state, claims(question))[1]

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        return [self._read(state, question) for state in states]

    def vector(self, text: str) -> Array:
        """What the model makes of a text without a claim."""
        [[pair], *_], _ = self.tokenizer.pairs(text, [""])
        return self._run(tuple(pair))[1]

    def _read(self, state: str, question: Question) -> Reading:
        windows, whole = self.tokenizer.pairs(state, claims(question))
        outputs = [[self._run(tuple(pair)) for pair in pairs] for pairs in windows]
        scores = np.array([[score for score, _ in window] for window in outputs])
        if question.type == "noul":
            scores = np.pad(scores, ((0, 0), (1, 0)))  # the score is the log odds of yes
        meaning = np.mean([vector for window in outputs for _, vector in window], 0)
        return Reading(scores, whole, True, sum(len(pair) for pairs in windows for pair in pairs), meaning)

    def _encode(self, pair: tuple[int, ...]) -> tuple[float, Array]:
        score, meaning = self._graph.run(None, {"ids": np.array([pair], np.int64)})
        return float(score[0]), meaning[0]


def load_joint(folder: Path, identity: str) -> JointModel:
    """Copies of one model share its memory."""
    if identity not in _loaded:
        _loaded[identity] = JointModel(folder)
    return _loaded[identity]


@cache
def shipped_joint() -> JointModel:
    return load_joint(SHIPPED / FOLDER, identity_in(SHIPPED / FOLDER))


def identity_in(folder: Path) -> str:
    try:
        return Manifest.read(folder).identity
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot load the model in {folder}: {error}") from error
