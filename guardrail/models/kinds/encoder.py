"""`encoder:MODEL`: any frozen transformers encoder. It scores by cosine until a head is trained on its vectors."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from guardrail._util.extras import require
from guardrail._util.text import encodable
from guardrail.models import DecisionModel, Reading
from guardrail.models.head import unit_length
from guardrail.models.kinds import Kind
from guardrail.models.kinds.folders import CONFIG_FILE, find_folder, hash_of, model_files
from guardrail.models.kinds.options import Dtype, Options
from guardrail.models.kinds.scoring import character_limit
from guardrail.models.kinds.shortlist import Shortlisted
from guardrail.models.text import slot_texts
from guardrail.questions import Array, Question
from guardrail.redact import Redactor

_SCALE = 20.0  # from cosines to scores, as sentence encoders are usually trained


class EncoderOptions(Options):
    pooling: Literal["mean", "first", "last"] = "mean"
    prefix: str = ""
    window: Annotated[int, Field(ge=16)] = 256
    max_windows: Annotated[int, Field(ge=1)] = 16
    dtype: Dtype = "float32"


def _load(source: str, redact: Redactor) -> DecisionModel:
    place, options = EncoderOptions.split(source)
    return Shortlisted(FrozenEncoder(place, options), options.shortlist)


ENCODER = Kind(_load, is_local=lambda source: True)


class FrozenEncoder:
    """Each window runs alone, so that a score never depends on padding or on its neighbours."""

    def __init__(self, place: str, options: EncoderOptions) -> None:
        require("torch", "train")
        require("transformers", "train")
        from transformers import AutoModel

        from guardrail.models.kinds import pretrained

        folder = find_folder(place, CONFIG_FILE)
        network = pretrained.load_network(AutoModel, folder, options.dtype, unused=("pooler.", "decoder."))
        tokenizer = pretrained.load_tokenizer(folder, network)
        self._network = network.get_encoder() if hasattr(network, "decoder") else network
        self._tokenizer, self._options = pretrained.for_plain_text(tokenizer), options
        window = pretrained.positions(network, min(options.window, tokenizer.model_max_length))
        self._tokenizer.enable_truncation(window, stride=window // 8)
        self._limit = character_limit(window * options.max_windows)
        self._read_state = lru_cache(4)(self._read)  # several questions share one pass
        self._read_slot = lru_cache(4096)(self._read)
        self.identity = options.identity(hash_of(model_files(folder)))

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        slot_windows, slots_whole, _ = zip(*map(self._read_slot, slot_texts(question)), strict=True)
        slots = np.array([unit_length(windows.mean(0)) for windows in slot_windows])
        doubt = None if all(slots_whole) else "an answer's description is longer than the model reads"
        return [
            Reading(_SCALE * windows @ slots.T, whole, True, tokens, windows.mean(0), doubt)
            for windows, whole, tokens in map(self._read_state, states)
        ]

    def _read(self, text: str) -> tuple[Array, bool, int]:
        """Returns a unit vector for each window, whether they hold all of the text, and their length in tokens."""
        first = self._tokenizer.encode(encodable(self._options.prefix + text[: self._limit]))
        windows = [first, *first.overflowing]
        read = [window.ids or [0] for window in windows[: self._options.max_windows]]  # empty text may have no tokens
        whole = len(text) <= self._limit and len(read) == len(windows)
        return np.array([self._vector(ids) for ids in read]), whole, sum(map(len, read))

    def _vector(self, ids: list[int]) -> Array:
        import torch

        with torch.inference_mode():
            tokens = self._network(input_ids=torch.tensor([ids])).last_hidden_state[0].float().numpy()
        return unit_length({"mean": tokens.mean(0), "first": tokens[0], "last": tokens[-1]}[self._options.pooling])
