"""Text as the slot model reads it, in training and at run time alike."""

import re
from pathlib import Path

from tokenizers import Tokenizer

from guardrail._util.text import as_text, name_in_words
from guardrail.questions import Question

_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}(?=[,.?!:]?(?!\S))")
_MAX_CHARACTERS_PER_TOKEN = 16
_ENGLISH_WORD = re.compile(
    "the|and|for|of|to|is|are|was|it|my|you|your|we|this|that|with|from|not|can|what|how|please|have|has|at|by|in|on"
)
_JARGON = frozenset("mcp url uri localhost json http https config repo".split())  # not in the vocabulary
# Short words of other languages in Latin script. The English vocabulary holds many of them, from names and titles.
_FOREIGN_WORD = re.compile(
    "el|la|los|las|una|que|por|para|con|del|mi|es|en|de|le|les|des|une|est|je|pas|pour|vous|mon|avec|et|un|il|di|che|"
    "non|sono|della|um|uma|meu|minha|der|das|und|ist|ich|nicht|ein|eine|mein|meine|bitte|mit|wie|den|het|een|ik|niet|"
    "mijn|voor|och|jag|att|nie|jest|pentru|este|sa|cu|nu|bir|yang|dan|saya|untuk"
)


def is_latin(text: str) -> bool:
    letters = [] if text.isascii() else [character for character in text if character.isalpha()]
    return sum(letter > "\u024f" for letter in letters) <= 0.3 * len(letters)


def may_be_foreign(text: str, tokens: int) -> bool:
    """A stricter test than `is_english`, for short phrases. `tokens` is the text's length as the model read it."""
    foreign, english = _telling_words(_PLAIN_WORD.findall(text[:2000].lower()))
    has_rare_word = tokens - 2 > len(re.findall(r"\w+|[^\w\s]", text))
    return len(english) <= len(foreign) and (bool(foreign) or has_rare_word)


def _telling_words(words: list[str]) -> tuple[set[str], set[str]]:
    """Those that belong to another language, and those that belong to English."""
    foreign = {word for word in words if _FOREIGN_WORD.fullmatch(word) or not word.isascii()}
    return foreign, {word for word in words if _ENGLISH_WORD.fullmatch(word)}


def slot_texts(question: Question) -> list[str]:
    """What is encoded for each answer. The answers to a choice speak for themselves, without the instructions."""
    instructions = as_text(question.instructions or "")
    slots = []
    for answer, description in question.descriptions.items():
        if question.type == "noul":
            words = ["yes:", instructions, description] if answer == "true" else ["no:", description or "otherwise"]
        elif question.type == "score":
            words = [description + (":" if instructions else ""), instructions]
        else:
            words = [name_in_words(answer) + (":" if description else ""), description]
        slots.append(" ".join(filter(None, words)))
    return slots


class WindowTokenizer:
    """Cuts text into overlapping windows of token ids. Each repeats the text's first tokens, which say what it is."""

    def __init__(self, file: Path, window: int, max_windows: int) -> None:
        self._tokenizer = Tokenizer.from_file(str(file))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # a literal "[SEP]" is text
        self._start, self._end = self._tokenizer.encode("").ids
        self._size = window - 2
        self._max_windows = max_windows

    def windows(self, text: str) -> tuple[list[list[int]], bool]:
        """The windows, and whether they hold all of the text."""
        limit = self._size * self._max_windows * _MAX_CHARACTERS_PER_TOKEN
        readable = text[:limit].encode(errors="replace").decode()  # the tokenizer rejects lone surrogates
        ids = self._tokenizer.encode(readable, add_special_tokens=False).ids
        lead, overlap = self._size // 6, self._size // 8
        width = self._size - lead
        starts = range(lead, max(len(ids) - overlap, lead + 1), width - overlap)
        windows = [[self._start, *ids[:lead], *ids[at : at + width], self._end] for at in starts[: self._max_windows]]
        return windows, len(text) <= limit and len(starts) <= self._max_windows

    def is_english(self, text: str) -> bool:
        """False where many letters are not Latin, or the plain words belong to another language or to none."""
        sample = text[:2000]
        if not is_latin(sample):
            return False
        words = [word for word in _PLAIN_WORD.findall(sample) if word.islower()]
        unknown = sum(word not in _JARGON and self._tokenizer.token_to_id(word) is None for word in words)
        foreign, english = _telling_words(words)
        if len(foreign) > len(english) + 1 or (foreign and not english and unknown >= max(2, 0.4 * len(words))):
            return False
        return unknown < 3 or unknown < 0.4 * len(words)
