"""Rebuilds the torch network from an exported model, so that one copy of the weights serves both uses."""

from pathlib import Path

import numpy as np
import onnx
import torch
from transformers import BertConfig, BertModel

from guardrail.learning.neural.network import SlotNetwork
from guardrail.models.slot import GRAPHS, Manifest, SlotModel
from guardrail.questions import Array

_WIDTH_PER_ATTENTION_HEAD = 32


def restore(folder: Path) -> tuple[SlotNetwork, Manifest]:
    manifest = SlotModel(folder).manifest  # which checks the files
    encoder, head = (_Graph(folder / name) for name in GRAPHS)
    words, width = encoder.value("transformer.embeddings.word_embeddings.weight").shape
    config = BertConfig(
        vocab_size=words,
        hidden_size=width,
        num_hidden_layers=len(encoder.matrices) // 6,
        num_attention_heads=width // _WIDTH_PER_ATTENTION_HEAD,
        intermediate_size=4 * width,
        attention_probs_dropout_prob=0.0,
    )
    network = SlotNetwork(BertModel(config, add_pooling_layer=False))
    network.head.log_scale.data = torch.tensor(head.cosine_scale()).log()
    for module, graph in ((network.encoder, encoder), (network.head, head)):
        linear = [layer.weight for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
        for weight, matrix in zip(linear, graph.matrices, strict=True):
            weight.data = torch.tensor(graph.value(matrix).T).contiguous()
        for name, parameter in module.named_parameters():
            if name != "log_scale" and not any(parameter is weight for weight in linear):
                parameter.data = torch.tensor(graph.value(name))
    return network.eval(), manifest


class _Graph:
    def __init__(self, file: Path) -> None:
        self._graph = onnx.load(file).graph
        self._arrays = {array.name: onnx.numpy_helper.to_array(array) for array in self._graph.initializer}
        # The exporter renames the weights of linear layers, but keeps them in the order of the forward pass.
        inputs = (node.input[1] for node in self._graph.node if node.op_type in ("MatMul", "MatMulInteger"))
        self.matrices = [name.removesuffix("_quantized") for name in inputs if name in self._arrays]

    def value(self, name: str) -> Array:
        arrays = self._arrays
        if name in arrays:
            return np.array(arrays[name])
        steps = arrays[f"{name}_quantized"].astype(np.float32) - arrays[f"{name}_zero_point"]
        return np.array(steps * arrays[f"{name}_scale"])

    def cosine_scale(self) -> float:
        """The head's one multiplication by a constant."""
        [factor] = [i for node in self._graph.node if node.op_type == "Mul" for i in node.input if i in self._arrays]
        return float(self._arrays[factor])
