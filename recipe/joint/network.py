"""DeBERTa-v3's encoder, arranged to be fast on short texts."""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

REACH = 128  # tokens; any greater distance counts as this one
_WIDTH, _HEADS, _EPSILON = 384, 6, 1e-7
_HEAD_WIDTH = _WIDTH // _HEADS
_MEANING_DEPTH = 2 / 3  # the last layers keep little but the answer


class Layer(nn.Module):
    """DeBERTa projects its table of distances at every pass. Here each layer holds the projected table."""

    def __init__(self) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.widen, self.narrow = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(_WIDTH, _EPSILON), nn.LayerNorm(_WIDTH, _EPSILON)
        self.distances: nn.Module = nn.Embedding(2 * REACH + 1, 2 * _WIDTH)

    def forward(self, tokens: Tensor, distances: Tensor, between: Tensor, padding: Tensor | None) -> Tensor:
        """`between` holds, for each two tokens, the place of their distance in `distances`."""
        rows, length, _ = tokens.shape
        query, key, value = self.project(tokens).view(rows, length, 3 * _HEADS, -1).transpose(1, 2).split(_HEADS, 1)
        as_query, as_key = self.distances(distances).view(-1, 2 * _HEADS, _HEAD_WIDTH).permute(1, 2, 0).split(_HEADS)
        scores = (query @ as_key).gather(3, between)
        scores = scores + (key @ as_query).gather(3, between.transpose(2, 3)).transpose(2, 3)
        scores = (scores + query @ key.transpose(2, 3)) / math.sqrt(3 * _HEAD_WIDTH)
        weights = (scores if padding is None else scores + padding).softmax(3)
        attended = (weights @ value).transpose(1, 2).reshape(rows, length, _WIDTH)
        tokens = self.first_norm(tokens + self.merge(attended))
        output: Tensor = self.second_norm(tokens + self.narrow(functional.gelu(self.widen(tokens))))
        return output


class JointNetwork(nn.Module):
    def __init__(self, vocabulary: int, layers: int) -> None:
        super().__init__()
        self.words: nn.Module = nn.Embedding(vocabulary, _WIDTH)
        self.norm, self.layers = nn.LayerNorm(_WIDTH, _EPSILON), nn.ModuleList(Layer() for _ in range(layers))
        self.pool, self.judge = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, 1)

    def forward(self, ids: Tensor, is_padding: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each pair's score, and a vector of its meaning, which is right only without padding."""
        rows, length = ids.shape
        places = torch.arange(length, device=ids.device)
        distances = torch.arange(1 - length, length, device=ids.device).clamp(-REACH, REACH) + REACH
        between = (places[:, None] - places + length - 1).expand(rows, _HEADS, length, length)
        padding = None if is_padding is None else is_padding[:, None, None] * -1e4
        states = [self.norm(self.words(ids))]
        for layer in self.layers:
            states.append(layer(states[-1], distances, between, padding))
        score = self.judge(functional.gelu(self.pool(states[-1][:, 0])))[:, 0]
        return score, states[round(_MEANING_DEPTH * len(self.layers))].mean(1)


def from_entailment_model(folder: Path, kept_words: list[int]) -> JointNetwork:
    """Its first score is the log odds of entailment against the mean of the other classes."""
    source = {name.removeprefix("deberta."): each for name, each in load_file(folder / "model.safetensors").items()}
    config = json.loads((folder / "config.json").read_bytes())
    entails, layers = config["label2id"]["entailment"], config["num_hidden_layers"]
    classes = torch.full((3,), -0.5).index_fill(0, torch.tensor(entails), 1)[None]
    table = source["encoder.rel_embeddings.weight"]
    table = table[len(table) // 2 - REACH : len(table) // 2 + REACH + 1]
    norm = source["encoder.LayerNorm.weight"], source["encoder.LayerNorm.bias"]
    table = functional.layer_norm(table, [_WIDTH], *norm, _EPSILON)
    weights = {"words.weight": source["embeddings.word_embeddings.weight"][kept_words]}
    for kind in ("weight", "bias"):
        weights[f"norm.{kind}"] = source[f"embeddings.LayerNorm.{kind}"]
        weights[f"pool.{kind}"] = source[f"pooler.dense.{kind}"]
        weights[f"judge.{kind}"] = classes @ source[f"classifier.{kind}"]
        for at in range(layers):
            old, new = f"encoder.layer.{at}", f"layers.{at}"
            parts = [source[f"{old}.attention.self.{part}_proj.{kind}"] for part in ("query", "key", "value")]
            weights[f"{new}.project.{kind}"] = torch.cat(parts)
            weights[f"{new}.merge.{kind}"] = source[f"{old}.attention.output.dense.{kind}"]
            weights[f"{new}.first_norm.{kind}"] = source[f"{old}.attention.output.LayerNorm.{kind}"]
            weights[f"{new}.widen.{kind}"] = source[f"{old}.intermediate.dense.{kind}"]
            weights[f"{new}.narrow.{kind}"] = source[f"{old}.output.dense.{kind}"]
            weights[f"{new}.second_norm.{kind}"] = source[f"{old}.output.LayerNorm.{kind}"]
    for at in range(layers):
        projected = functional.linear(table, *(weights[f"layers.{at}.project.{kind}"] for kind in ("weight", "bias")))
        weights[f"layers.{at}.distances.weight"] = projected[:, : 2 * _WIDTH]
    network = JointNetwork(len(kept_words), layers)
    network.load_state_dict(weights)
    return network
