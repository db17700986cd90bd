"""Laya's network in torch. The modules are named as in its checkpoints."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModel
from transformers.initialization import no_init_weights

from guardrail.errors import ModelError
from guardrail.models.kinds.laya_input import TYPES
from guardrail.models.kinds.options import Dtype
from guardrail.models.kinds.pretrained import load_config

WEIGHT_FILES = ("model.safetensors", "encoder/config.json")

_NOT_FOR_ANSWERS = ("act_head.", "temperature")


class LayaNetwork(nn.Module):  # type: ignore[misc]
    def __init__(self, folder: Path, head_layers: int, dtype: Dtype) -> None:
        super().__init__()
        weights_file, config_file = (folder / name for name in WEIGHT_FILES)
        with no_init_weights():
            self.encoder = AutoModel.from_config(load_config(config_file.parent), dtype=torch.float32)
            width = self.encoder.config.hidden_size
            self.type_emb = nn.Embedding(len(TYPES), width)
            self.head = nn.ModuleDict({"layers": nn.ModuleList(_layer(width) for _ in range(head_layers))})
            self.scorer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))
        weights = {name: w for name, w in load_file(weights_file).items() if not name.startswith(_NOT_FOR_ANSWERS)}
        if odd := weights.keys() ^ self.state_dict().keys():
            raise ModelError(f"its weights do not fit its settings: `{min(odd)}` is missing or unexpected.")
        self.load_state_dict(weights)
        self.to(getattr(torch, dtype)).eval()

    def forward(self, ids: Tensor, types: Tensor, markers: Tensor) -> Tensor:
        """Returns one logit per marker, for one unpadded sequence with the question's type at every position."""
        tokens = self.encoder(input_ids=ids).last_hidden_state + self.type_emb(types)
        for layer in self.head["layers"]:
            tokens = layer(tokens)
        return self.scorer(tokens[:, markers[0]])[..., 0].float()

    def logits(self, inputs: dict[str, list[list[int]]]) -> list[list[float]]:
        with torch.inference_mode():
            return list(self(**{name: torch.tensor(value) for name, value in inputs.items()}).tolist())


def _layer(width: int) -> nn.Module:
    return nn.TransformerEncoderLayer(width, max(1, width // 64), 4 * width, batch_first=True, norm_first=True)
