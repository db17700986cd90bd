"""A Laya checkpoint's settings, and the one token sequence in which it reads a question, its answers and a state."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, NonNegativeInt, PositiveInt
from tokenizers import Tokenizer

from guardrail._util.text import as_text, encodable
from guardrail.models.kinds.scoring import character_limit
from guardrail.models.kinds.shortlist import TooManyAnswers
from guardrail.questions import Question

SETTINGS_FILE = "rl_agent_config.json"
TOKENIZER_FILES = ("tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json")
TYPES = ("choice", "score", "noul")

_NOUL_TEXTS = {"false": "no, the statement does not hold", "true": "yes, the statement holds"}
_BUCKETS = {2: "2", 5: "3-5", 10: "6-10"}
_LONGEST_OPTION, _SHORTEST_OPTION, _QUESTION_ROOM, _SHORTEST_QUESTION = 48, 4, 16, 8  # in tokens


class Settings(BaseModel):
    head_layers: NonNegativeInt
    max_len: PositiveInt = 512
    head_max_len: PositiveInt = 192
    temperature: tuple[Any, Any, Any] = (1, 1, 1)
    temperature_by_options: dict[str, Any] = {}
    option_layout: Literal["sequential"] = "sequential"
    graph_hash: str | None = None  # only an export has one

    def temperature_for(self, question: Question) -> float:
        """As in Laya, the temperature is kept between 0.5 and 5, and is 1 if the checkpoint's is not a number."""
        bucket = next((name for most, name in _BUCKETS.items() if len(question.answers) <= most), "11+")
        of_type = self.temperature[TYPES.index(question.type)]
        stated = self.temperature_by_options.get(f"{question.type}:{bucket}", of_type)
        try:
            value = float(str(stated))
        except ValueError:
            return 1.0
        return min(max(value, 0.5), 5.0) if math.isfinite(value) else 1.0


@dataclass(frozen=True)
class Opening:
    """The tokens before the state: `[CLS] question [SEP] [MASK] option [MASK] option ... [SEP]`."""

    ids: list[int]
    markers: list[int]  # where each answer's mask stands, in the question's order of answers
    whole: bool


class Sequencer:
    def __init__(self, folder: Path, settings: Settings) -> None:
        vocabulary, config = ((folder / name).read_text("utf-8-sig") for name in TOKENIZER_FILES)
        self._tokenizer, self._settings = Tokenizer.from_str(vocabulary), settings
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        named = [json.loads(config)[f"{role}_token"] for role in ("cls", "sep", "mask")]
        tokens = [token["content"] if isinstance(token, dict) else token for token in named]
        ids = self._tokenizer.get_vocab()
        self._start, self._end, self._mask = (ids[token] for token in tokens)
        self._mask_text = tokens[-1]

    def opening(self, question: Question, order: Sequence[int]) -> Opening:
        """Cuts the options and the question as Laya does, since that is what the weights were trained on."""
        budget, texts = self._settings.head_max_len, _option_texts(question)
        uncut = [[self._mask, *self._encode(f" {texts[at]}")] for at in order]
        options = [option[: 1 + _LONGEST_OPTION] for option in uncut]
        if budget - sum(map(len, options)) < _QUESTION_ROOM:
            each = max(_SHORTEST_OPTION, (budget - _QUESTION_ROOM) // len(options))
            options = [option[:each] for option in options]
        asked = self._encode(f"{question.type} question: {as_text(question.instructions or '')}")
        room = max(_SHORTEST_QUESTION, budget - sum(map(len, options)))
        ids, markers = [self._start, *asked[:room], self._end], [0] * len(options)
        for at, option in zip(order, options, strict=True):
            markers[at] = len(ids)
            ids += option
        if len(ids) + 2 > self._settings.max_len:
            raise TooManyAnswers(f"{len(options):,} answers do not fit in its {self._settings.max_len} tokens.")
        return Opening([*ids, self._end], markers, options == uncut and len(asked) <= room)

    def sequence(self, opening: Opening, state: str) -> tuple[list[int], bool]:
        """Returns the ids, and whether they hold all of the state. A list, such as a conversation, keeps its end."""
        room, limit = self._settings.max_len - len(opening.ids) - 1, character_limit(self._settings.max_len)
        keeps_end = _is_list(state)
        ids = self._encode(state[-limit:] if keeps_end else state[:limit])
        kept = ids[max(len(ids) - room, 0) :] if keeps_end else ids[:room]
        return [*opening.ids, *kept, self._end], len(kept) == len(ids) and len(state) <= limit

    def _encode(self, text: str) -> list[int]:
        """A mask token in the text is removed, because it would count as a further answer."""
        return list(self._tokenizer.encode(encodable(text).replace(self._mask_text, " "), add_special_tokens=False).ids)


def _option_texts(question: Question) -> list[str]:
    if isinstance(question.criteria, list):
        return [f"level {level}: {as_text(text)}" for level, text in enumerate(question.criteria)]
    texts = {answer: as_text(text) for answer, text in (question.criteria or {}).items() if text not in (None, "")}
    if question.type == "noul":
        return [f"{answer}: {texts.get(answer, usual)}" for answer, usual in _NOUL_TEXTS.items()]
    return [f"{answer}: {texts[answer]}" if answer in texts else answer for answer in question.answers]


def _is_list(state: str) -> bool:
    try:
        return state.startswith("[") and isinstance(json.loads(state), list)
    except (ValueError, RecursionError):
        return False
