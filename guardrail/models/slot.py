"""The slot model at run time: an int8 encoder and a small head, run by ONNX Runtime."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime
from pydantic import BaseModel

from guardrail.errors import ModelError
from guardrail.models import Reading
from guardrail.models.language import is_english
from guardrail.models.text import WindowTokenizer, slot_texts
from guardrail.models.vectors import vectors_of
from guardrail.questions import Array, Question

GRAPHS = ("encoder.onnx", "head.onnx")
TOKENIZER_FILE = "tokenizer.json"  # beside the model's folder
_FEW_ANSWERS = 100  # the vectors of more are kept on disk
_DRIFT_LIMIT = 0.05  # in cosine distance; sound CPUs differ by rounding alone


class Manifest(BaseModel):
    """`model.json`: how to feed the graphs, and how to tell that they work."""

    format: int = 1
    identity: str
    window: int
    max_windows: int
    reference: dict[str, list[float]] = {}  # texts, with the start of the vector that each must give

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        return cls.model_validate_json((folder / "model.json").read_bytes())

    def check_for_drift(self, vector_of: Callable[[str], Array], folder: Path) -> None:
        """int8 arithmetic can saturate on some CPUs, and then every answer is wrong."""
        for text, expected in self.reference.items():
            actual = vector_of(text)[: len(expected)]
            similarity = actual @ expected / (np.linalg.norm(actual) * np.linalg.norm(expected))
            if not similarity > 1 - _DRIFT_LIMIT:
                raise ModelError(f"The model in {folder} drifts from its reference outputs on this CPU.")


def identity_of(graphs: Sequence[Path]) -> str:
    digests = b""
    for graph in graphs:
        with graph.open("rb") as file:
            digests += hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(digests).hexdigest()[:16]


def open_graph(graph: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # inputs are short, and a pool would spin while idle and not survive a fork
    options.enable_mem_pattern = False  # it would keep a plan for every length of input
    options.log_severity_level = 3
    slower = ["SkipLayerNormFusion"]  # than the two steps that it fuses
    return onnxruntime.InferenceSession(str(graph), options, ["CPUExecutionProvider"], disabled_optimizers=slower)


class SlotModel:
    """Encodes the state and each answer apart, then lets every answer attend to the state's tokens.

    Each window runs alone: with dynamic int8, a batch would make a score depend on its neighbours.
    """

    def __init__(self, folder: Path) -> None:
        try:
            self.manifest = Manifest.read(folder)
            graphs = [folder / name for name in GRAPHS]
            if identity_of(graphs) != self.identity:
                raise ValueError("its weights do not match the hash in model.json")
            self._encoder, self._head = map(open_graph, graphs)
            self._tokenizer = WindowTokenizer(
                folder.parent / TOKENIZER_FILE, self.manifest.window, self.manifest.max_windows
            )
        except Exception as error:  # ONNX Runtime and tokenizers raise bare Exceptions
            raise ModelError(f"Cannot load the model in {folder}: {error}") from error
        self.slot_vector = lru_cache(4096)(self._slot_vector)
        self._encode_state = lru_cache(4)(self._encode_windows)  # several questions share one pass
        self._slots: dict[tuple[str, ...], Array] = {}
        self.manifest.check_for_drift(self.slot_vector, folder)

    @property
    def identity(self) -> str:
        return self.manifest.identity

    def is_in(self, folder: Path) -> bool:
        """Whether the folder holds a copy of this model."""
        try:
            return Manifest.read(folder) == self.manifest
        except (OSError, ValueError):
            return False

    def score(self, states: Sequence[str], question: Question, most_windows: int | None = None) -> list[Reading]:
        slots = self._slot_matrix(question)
        readings = []
        for state in states:
            windows, whole = self._encode_state(state, most_windows)
            scores = [self._head.run(None, {"tokens": tokens, "slots": slots})[0][0] for tokens in windows]
            length = sum(tokens.shape[1] for tokens in windows)
            meaning = np.concatenate(windows, 1)[0].mean(0)
            readings.append(Reading(np.array(scores), whole, is_english(state), length, meaning))
        return readings

    def _encode(self, ids: list[int], output: str) -> Array:
        encoded: Array = self._encoder.run([output], {"ids": np.array([ids], dtype=np.int64)})[0]
        return encoded

    def _encode_windows(self, text: str, most: int | None) -> tuple[list[Array], bool]:
        windows, whole = self._tokenizer.windows(text)
        return [self._encode(ids, "tokens") for ids in windows[:most]], whole

    def _slot_vector(self, text: str) -> Array:
        windows, _ = self._tokenizer.windows(text)
        vector: Array = np.mean([self._encode(ids, "slot")[0] for ids in windows], axis=0)
        return vector

    def _slot_matrix(self, question: Question) -> Array:
        key = (question.key, *question.answers)
        if (matrix := self._slots.get(key)) is None:
            if len(self._slots) >= 64:
                self._slots.clear()
            texts, encode = slot_texts(question), self.slot_vector
            vectors = vectors_of(texts, self.identity, encode) if len(texts) > _FEW_ANSWERS else [*map(encode, texts)]
            matrix = self._slots[key] = np.array([vectors])
        return matrix
