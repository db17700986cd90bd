"""The slot model in torch."""

import torch
from torch import Tensor, nn

HEAD_WIDTH = 96


def _pool(tokens: Tensor, mask: Tensor | None) -> Tensor:
    """The mean of the real tokens, at unit length."""
    return nn.functional.normalize((tokens if mask is None else tokens * mask[..., None]).sum(1), dim=-1)


class Encoder(nn.Module):
    """Token ids to token vectors (for a state) and one slot vector (for an answer)."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer
        self.query_and_gate = nn.Linear(transformer.config.hidden_size, 2 * HEAD_WIDTH)
        nn.init.normal_(self.query_and_gate.weight)  # its input has unit length

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        tokens = self.transformer(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = _pool(tokens, mask)
        return tokens, torch.cat([pooled, self.query_and_gate(pooled)], -1)


class Head(nn.Module):
    """Scores each slot by cosine similarity, plus a correction from what the slot reads in the state's tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.log_scale = nn.Parameter(torch.tensor(20.0).log())
        self.key_and_value = nn.Linear(width, 2 * HEAD_WIDTH)
        self.correction = nn.Sequential(nn.Linear(3 * HEAD_WIDTH, HEAD_WIDTH), nn.GELU(), nn.Linear(HEAD_WIDTH, 1))
        nn.init.zeros_(self.correction[-1].weight)  # training starts from plain cosine

    def forward(self, tokens: Tensor, slots: Tensor, mask: Tensor | None = None) -> Tensor:
        meaning, query, gate = slots.split([self.width, HEAD_WIDTH, HEAD_WIDTH], -1)
        key, value = self.key_and_value(tokens).split([HEAD_WIDTH, HEAD_WIDTH], -1)
        attention = query @ key.mT / HEAD_WIDTH**0.5
        if mask is not None:
            attention = attention.masked_fill(mask[:, None] == 0, -1e4)
        read = attention.softmax(-1) @ value
        cosine = meaning @ _pool(tokens, mask)[..., None]
        return (self.log_scale.exp() * cosine + self.correction(torch.cat([read * gate, read, gate], -1)))[..., 0]


class SlotNetwork(nn.Module):
    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.encoder = Encoder(transformer)
        self.head = Head(transformer.config.hidden_size)
