"""`laya:DIR`: Laya's joint slot scorer, from its own checkpoint (torch) or from `guardrail export` (ONNX)."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from pydantic import PositiveInt

from guardrail._util.extras import require
from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.models.calibration import softmax
from guardrail.models.kinds import Kind, failing_as
from guardrail.models.kinds.folders import find_folder, hash_of
from guardrail.models.kinds.laya_input import SETTINGS_FILE, TOKENIZER_FILES, TYPES, Opening, Sequencer, Settings
from guardrail.models.kinds.options import Dtype, Options
from guardrail.models.kinds.scoring import as_scores
from guardrail.models.kinds.shortlist import Shortlisted
from guardrail.questions import Question
from guardrail.redact import Redactor

GRAPH_FILE = "model.onnx"

Inputs = dict[str, list[list[int]]]
Runner = Callable[[Inputs], list[list[float]]]

_CUT = "the question or its answers were cut to fit (see the options `head_max_len` and `shortlist`)"


class LayaOptions(Options):
    orders: PositiveInt = 1
    max_len: PositiveInt | None = None
    head_max_len: PositiveInt | None = None
    subfolder: str = ""
    dtype: Dtype = "float32"


def _load(source: str, redact: Redactor) -> DecisionModel:
    place, options = LayaOptions.split(source)
    return Shortlisted(Laya(place, options), options.shortlist)


LAYA = Kind(_load, is_local=lambda source: True)


class Laya:
    def __init__(self, place: str, options: LayaOptions) -> None:
        self.folder = folder = find_folder(place, SETTINGS_FILE, options.subfolder, parts=("encoder", "tokenizer"))
        lengths = options.model_dump(include={"max_len", "head_max_len"}, exclude_none=True)
        with failing_as(f"{SETTINGS_FILE} is damaged or unsupported"):
            self.settings = Settings.model_validate(json.loads((folder / SETTINGS_FILE).read_bytes()) | lengths)
        with failing_as("its tokenizer is damaged"):
            self._sequencer, self._orders = Sequencer(folder, self.settings), options.orders
        self._run: Runner
        if weights := self.settings.graph_hash:
            if options.dtype != "float32":
                raise ModelError("an export runs in float32 only.")
            if hash_of([folder / GRAPH_FILE]) != weights:
                raise ModelError(f"{GRAPH_FILE} is damaged: it does not match the hash in {SETTINGS_FILE}.")
            self._run = graph_runner(folder / GRAPH_FILE)
        else:
            require("torch", "train")
            require("transformers", "train")
            from guardrail.models.kinds.laya_network import WEIGHT_FILES, LayaNetwork

            weights = hash_of(folder / name for name in WEIGHT_FILES)
            self.network = LayaNetwork(folder, self.settings.head_layers, options.dtype)
            self._run = self.network.logits
        self.identity = options.identity(weights, hash_of(folder / name for name in (SETTINGS_FILE, *TOKENIZER_FILES)))

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        openings = [self._sequencer.opening(question, order) for order in _orders(question, self._orders)]
        return [self._read(state, question, openings) for state in states]

    def _read(self, state: str, question: Question, openings: list[Opening]) -> Reading:
        logits = []
        for opening in openings:  # all are equally long, so each reads as much of the state
            ids, whole = self._sequencer.sequence(opening, state)
            logits += self._run(inputs_for(ids, TYPES.index(question.type), opening.markers))
        scores = np.array(logits) / self.settings.temperature_for(question)
        scores = scores if len(scores) == 1 else as_scores(softmax(scores).mean(0))
        return Reading(scores, whole, True, len(ids), doubt=None if opening.whole else _CUT)


def inputs_for(ids: list[int], question_type: int, markers: list[int]) -> Inputs:
    return {"ids": [ids], "types": [[question_type] * len(ids)], "markers": [markers]}


def graph_runner(file: Path) -> Runner:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle threads would burn a core
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda inputs: list(session.run(None, {k: np.array(v, np.int64) for k, v in inputs.items()})[0].tolist())


def _orders(question: Question, count: int) -> list[list[int]]:
    """Returns the orders in which to show the answers.

    A single order is the listed one. Several are evenly spaced rotations of the sorted answers, so that the listed
    order cannot affect the result.
    """
    listed = list(range(len(question.answers)))
    if count == 1 or question.type != "choice":
        return [listed]
    ordered, count = sorted(listed, key=question.answers.__getitem__), min(count, len(listed))
    return [ordered[at:] + ordered[:at] for at in (turn * len(listed) // count for turn in range(count))]
