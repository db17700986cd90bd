"""Export to int8 ONNX, and the check that the export agrees with torch."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from guardrail.learning.neural.fit import Example, Scorer
from guardrail.learning.neural.network import SlotNetwork
from guardrail.models.calibration import softmax
from guardrail.models.slot import GRAPHS, Manifest, SlotModel, identity_of
from guardrail.models.text import slot_texts
from guardrail.questions import Array, Question

_REFERENCE_TEXTS = ("git push --force origin main", "Please refund my last order.")


def export(network: SlotNetwork, folder: Path, window: int, max_windows: int) -> SlotModel:
    """Writes the graphs and their manifest. `tokenizer.json` belongs beside the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    encoder_file, head_file = (folder / name for name in GRAPHS)
    network.eval()
    network.encoder.transformer.set_attn_implementation("eager")  # the fused kind exports with slow checks for NaN
    ids = torch.arange(1000, 1012)[None]
    with torch.no_grad():
        tokens, slot = network.encoder(ids)
    encoder = onnx_graph(network.encoder, {"ids": ids}, ["tokens", "slot"])
    save_as_int8(encoder, encoder_file)
    onnx.save(onnx_graph(network.head, {"tokens": tokens, "slots": slot[None].repeat(1, 3, 1)}, ["scores"]), head_file)

    identity = identity_of([encoder_file, head_file])
    manifest = Manifest(identity=identity, window=window, max_windows=max_windows)
    write_manifest(manifest, folder, lambda: SlotModel(folder).slot_vector)
    return SlotModel(folder)


def save_as_int8(graph: onnx.ModelProto, file: Path, operators: list[str] | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(graph, Path(scratch, "float.onnx"))
        quantize_dynamic(
            Path(scratch, "float.onnx"),
            file,
            operators,
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot saturate on CPUs without VNNI
            weight_type=QuantType.QInt8,
        )


def write_manifest(manifest: Manifest, folder: Path, load: Callable[[], Callable[[str], Array]]) -> None:
    """Adds the reference vectors, from the function that `load` gives once the folder can be loaded."""
    (folder / "model.json").write_text(manifest.model_dump_json(), "utf-8")
    vector_of = load()
    manifest.reference = {text: [round(x, 5) for x in vector_of(text)[:64].tolist()] for text in _REFERENCE_TEXTS}
    (folder / "model.json").write_text(manifest.model_dump_json(), "utf-8")


def onnx_graph(module: torch.nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str]) -> onnx.ModelProto:
    """A graph for one text at a time, of any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of every package that it could export from
    graph = torch.onnx.export(
        module,
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}] * len(inputs),
        verbose=False,
    ).model_proto
    for item in (graph, graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output):
        del item.metadata_props[:]  # stack traces, with the paths of the exporting machine
    del graph.graph.value_info[:]  # the quantiser infers shapes again
    return graph


def disagreement(scorer: Scorer, model: SlotModel, states: Sequence[str], question: Question) -> float:
    """The mean, over states, of the largest difference between torch's and ONNX's probabilities."""
    slots = slot_texts(question)
    with torch.no_grad():
        expected = np.array([scorer([Example(state, slots, [0])])[0].numpy() for state in states])
    actual = np.array([reading.scores[0] for reading in model.score(states, question)])
    return float(abs(softmax(expected) - softmax(actual)).max(-1).mean())
