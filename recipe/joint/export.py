"""Export to int8 ONNX."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from guardrail.learning.neural.export import onnx_graph, save_as_int8, write_manifest
from guardrail.models.joint import GRAPH, JointModel
from guardrail.models.slot import Manifest, identity_of
from recipe.joint.network import JointNetwork

WINDOW, MAX_WINDOWS = 256, 4


class _Int8Table(nn.Module):
    """Each row has a scale of its own. ONNX Runtime's quantiser would give the whole table one."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        scales = table.abs().amax(1, keepdim=True).clamp(min=1e-8) / 127
        self.rows, self.scales = nn.Buffer((table / scales).round().to(torch.int8)), nn.Buffer(scales)

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.rows).float() * nn.functional.embedding(ids, self.scales)


def export(network: JointNetwork, folder: Path) -> JointModel:
    """Writes the graph and its manifest into the folder, which holds the tokenizer."""
    network = copy.deepcopy(network).cpu().eval()
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Embedding):
            network.set_submodule(name, _Int8Table(module.weight.detach()))
    graph = onnx_graph(network, {"ids": torch.arange(10, 22)[None]}, ["score", "meaning"])
    save_as_int8(graph, folder / GRAPH, ["MatMul"])
    manifest = Manifest(identity=identity_of([folder / GRAPH]), window=WINDOW, max_windows=MAX_WINDOWS)
    write_manifest(manifest, folder, lambda: JointModel(folder).vector)
    return JointModel(folder)
