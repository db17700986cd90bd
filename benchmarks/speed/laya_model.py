"""The `laya` package at its published size. The weights are random, which changes its answers but not its time."""

import tempfile
from typing import Any

import laya
from laya.common import DecisionModel
from laya.train import save_checkpoint
from transformers import AutoModel, AutoTokenizer, ModernBertConfig

from guardrail.learning.neural.network import BASE_MODEL


def load_laya() -> Any:
    """ModernBERT-large with Laya's two-layer head, saved and loaded as the package does it."""
    config = ModernBertConfig(hidden_size=1024, num_hidden_layers=28, num_attention_heads=16, intermediate_size=2624)
    model = DecisionModel(AutoModel.from_config(config), 2, 2)
    print(f"Laya: {sum(weights.numel() for weights in model.parameters()) / 1e6:.0f}M parameters, random weights")
    with tempfile.TemporaryDirectory() as folder:
        settings = {"encoder": "answerdotai/ModernBERT-large", "head_layers": 2, "act_costs": {"escalate": 1}}
        save_checkpoint(model, AutoTokenizer.from_pretrained(BASE_MODEL), settings, folder)
        return laya.load(folder, device="cpu")
