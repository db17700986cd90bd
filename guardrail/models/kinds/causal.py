"""A readout in this process: one forward pass of a causal model, of which only the last position is scored."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from guardrail._util.text import encodable
from guardrail.models import Reading
from guardrail.models.kinds import pretrained, prompt
from guardrail.models.kinds.folders import hash_of, model_files
from guardrail.models.kinds.prompt import LocalOptions
from guardrail.models.kinds.scoring import character_limit
from guardrail.models.kinds.shortlist import TooManyAnswers
from guardrail.questions import Question

_MESSAGE = "\0"  # holds the message's place while the chat template is rendered
_LEAST_FOR_STATE = 32  # tokens


@dataclass(frozen=True)
class Asked:
    """A question and its answers, as tokens."""

    ids: list[int]  # the end of the prompt
    spellings: list[list[int]]  # for each answer, the next tokens that count for it

    def log_chances(self, logits: Tensor) -> Tensor:
        """Returns the log of each answer's probability, as a share of the whole vocabulary."""
        everything = logits.float().log_softmax(-1)
        return torch.stack([everything[tokens].logsumexp(0) for tokens in self.spellings])


class Readout:
    def __init__(self, folder: Path, options: LocalOptions) -> None:
        self.network = pretrained.load_network(AutoModelForCausalLM, folder, options.dtype)
        tokenizer = pretrained.load_tokenizer(folder, self.network)
        self._tokenizer, self._options = pretrained.for_plain_text(tokenizer), options
        self._unknown = tokenizer.unk_token_id
        self._opening, self._closing = (tokenizer.encode(text, add_special_tokens=False) for text in _frame(tokenizer))
        self.max_tokens = pretrained.positions(self.network, options.max_tokens)
        self._memory_of = lru_cache(2)(self._remember)  # several questions share the pass over the state
        self.weights = hash_of(model_files(folder))
        self.identity = options.identity(prompt.VERSION, self.weights)

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        asked = self.encode_question(question)
        return [self._read(state, asked) for state in states]

    def encode_question(self, question: Question) -> Asked:
        codes, spellings = None, [self._first_tokens(self._spelled(word)) for word in prompt.words(question)]
        if not all(spellings) or len(set().union(*spellings)) < sum(map(len, spellings)):
            if len(codes := self._codes[: len(spellings)]) < len(spellings):
                raise TooManyAnswers(f"it tells at most {len(codes)} similar answers apart.")
            spellings = [self._first_tokens([code, f" {code}"][: self._options.spellings]) for code in codes]
        ids = self._encode(prompt.asking(question, codes)) + self._closing
        if len(self._opening) + _LEAST_FOR_STATE + len(ids) > self.max_tokens:
            raise TooManyAnswers(f"the question takes {len(ids):,} of its {self.max_tokens:,} tokens (`max_tokens`).")
        return Asked(ids, spellings)

    def encode_state(self, state: str, asked: Asked) -> tuple[list[int], bool]:
        """Returns the start of the prompt, and whether it holds all of the state."""
        room, limit = self.max_tokens - len(self._opening) - len(asked.ids), character_limit(self.max_tokens)
        ids = self._encode(prompt.about(state[:limit]))
        return self._opening + ids[:room], len(ids) <= room and len(state) <= limit

    def _read(self, state: str, asked: Asked) -> Reading:
        start, whole = self.encode_state(state, asked)
        with torch.inference_mode():
            memory = deepcopy(self._memory_of(tuple(start)))  # a pass appends to it
            ids = start + asked.ids if memory is None else asked.ids
            logits = self.network(torch.tensor([ids]), cache=memory, logits_to_keep=1).logits[0, -1]
            chances = asked.log_chances(logits).double().exp().numpy()
        return prompt.reading_of(chances, whole, len(start) + len(asked.ids), self._options)

    def _remember(self, ids: tuple[int, ...]) -> Any:
        """Returns the attention cache after these tokens, or None if the architecture has none."""
        return self.network(torch.tensor([ids]), use_cache=True, logits_to_keep=1).get("cache")

    def _spelled(self, word: str) -> list[str]:
        cased = (word, word[:1].swapcase() + word[1:])
        return [space + each for space in ("", " ") for each in cased][: self._options.spellings]

    def _first_tokens(self, spellings: list[str]) -> list[int]:
        firsts = {token for spelling in spellings for token in self._continuation(spelling)[:1]}
        return sorted(t for t in firsts - {self._unknown} if self._tokenizer.decode([t]).strip())

    def _continuation(self, text: str) -> list[int]:
        """Tokenises the text as if after a line break, because some tokenizers add a space at the very start."""
        line_break, ids = self._encode("\n"), self._encode(encodable(f"\n{text}"))
        return ids[len(line_break) :]

    @cached_property
    def _codes(self) -> list[str]:
        """The letter codes A, B, ... AA, AB, ... that are one token each, with or without a space before them."""
        codes = [*prompt.LETTERS, *map("".join, product(prompt.LETTERS, repeat=2))]
        tokens = {code: [self._continuation(code), self._continuation(f" {code}")] for code in codes}
        return [code for code, both in tokens.items() if all(len(t) == 1 and t != [self._unknown] for t in both)]

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _frame(tokenizer: Any) -> list[str]:
    """Returns the text that the chat template puts before the user's message, and the text after it."""
    if not tokenizer.chat_template:
        return [tokenizer.bos_token or "", "\nAnswer:"]
    chat = [{"role": "user", "content": _MESSAGE}]
    framed = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    return list(framed.split(_MESSAGE))
