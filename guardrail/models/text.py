"""Text as the slot model reads it, in training and at run time alike."""

from pathlib import Path

from tokenizers import Tokenizer

from guardrail._util.text import as_text, encodable, name_in_words
from guardrail.questions import Question

MAX_CHARACTERS_PER_TOKEN = 16


def is_latin(text: str) -> bool:
    letters = [] if text.isascii() else [character for character in text if character.isalpha()]
    return sum(letter > "\u024f" for letter in letters) <= 0.3 * len(letters)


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
        limit = self._size * self._max_windows * MAX_CHARACTERS_PER_TOKEN
        ids = self._tokenizer.encode(encodable(text[:limit]), add_special_tokens=False).ids
        lead, overlap = self._size // 6, self._size // 8
        width = self._size - lead
        starts = range(lead, max(len(ids) - overlap, lead + 1), width - overlap)
        windows = [[self._start, *ids[:lead], *ids[at : at + width], self._end] for at in starts[: self._max_windows]]
        return windows, len(text) <= limit and len(starts) <= self._max_windows
