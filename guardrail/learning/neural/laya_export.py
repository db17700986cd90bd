"""A Laya checkpoint as float32 ONNX, which then runs without torch."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch

from guardrail.errors import ModelError
from guardrail.learning.neural.export import onnx_graph
from guardrail.models.calibration import softmax
from guardrail.models.kinds.folders import hash_of
from guardrail.models.kinds.laya import GRAPH_FILE, Inputs, Laya, LayaOptions, graph_runner, inputs_for
from guardrail.models.kinds.laya_input import SETTINGS_FILE, TOKENIZER_FILES, TYPES
from guardrail.models.kinds.options import split

_TOLERANCE = 0.001  # in probability


def export_laya(source: str, out: Path) -> float:
    """Fills `out`, or leaves it as it was. Returns the largest difference from torch's probabilities."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ModelError(f"{out} exists and is not an empty folder.")
    if unstored := split(source)[1].keys() - {"subfolder", "max_len", "head_max_len"}:
        raise ModelError(f"an export does not keep the option `{min(unstored)}`. Give it when you load the export.")
    laya = Laya(*LayaOptions.split(source))
    if laya.settings.graph_hash:
        raise ModelError("it is an export already.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(scratch, "export")
        for name in TOKENIZER_FILES:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(laya.folder / name, draft / name)
        example = {name: torch.tensor(value) for name, value in _trial(laya, 24, 3).items()}
        onnx.save(onnx_graph(laya.network, example, ["logits"]), draft / GRAPH_FILE)
        if not (difference := _difference(laya, draft / GRAPH_FILE)) <= _TOLERANCE:
            raise ModelError(f"the export's probabilities differ from the checkpoint's by {difference:.2g}.")
        settings = laya.settings.model_copy(update={"graph_hash": hash_of([draft / GRAPH_FILE])})
        (draft / SETTINGS_FILE).write_text(settings.model_dump_json(indent=2), "utf-8")
        draft.rename(out)
    return difference


def _difference(laya: Laya, graph: Path) -> float:
    """Compares the export with torch on several shapes of input, because an exporter can freeze the one that it saw."""
    run, longest = graph_runner(graph), laya.settings.max_len
    trials = [_trial(laya, *shape) for shape in ((8, 1), (longest // 3, 2), (longest, 7))]
    gaps = [softmax(np.array(run(trial))) - softmax(np.array(laya.network.logits(trial))) for trial in trials]
    return float(abs(np.concatenate(gaps, 1)).max())


def _trial(laya: Laya, length: int, answers: int) -> Inputs:
    ids = np.random.default_rng(length).integers(laya.network.encoder.config.vocab_size, size=length)
    return inputs_for(ids.tolist(), length % len(TYPES), list(range(1, answers + 1)))
