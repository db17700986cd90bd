"""Fits the table that tells English, technical English included, from other languages in Latin script."""

import argparse
import gettext
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

from guardrail._util.text import as_text
from guardrail.models.language import BUCKETS, TABLE_FILE, buckets_of, weighted_words
from guardrail.models.ngrams import STEP
from guardrail.models.slot import TOKENIZER_FILE
from guardrail.models.text import is_latin
from recipe.data import read_rows

_FIELDS = ("state", "request", "task", "message", "result", "arguments", "description")
_PER_FILE, _PER_LANGUAGE = 10_000, 2500
_COMMON_WORDS_PER_TEXT = 0.4  # manuals and menus lack the words for "I", "my" and "please"


def english(data: Path, random: Random) -> list[str]:
    """Requests, messages, results and commands. Natural Instructions is left out, since it has translations."""
    texts = []
    for file in sorted(data.glob("*/train*.jsonl.gz")):
        if "natural_instructions" not in file.name:
            found = {as_text(row[field]) for row in read_rows(file) for field in _FIELDS if row.get(field)}
            texts += random.sample(sorted(found), min(len(found), _PER_FILE * (2 if "risk" in file.parts else 1)))
    return texts


def translations(random: Random) -> tuple[list[str], list[str]]:
    """The messages of Django and Wagtail in English, and in other languages."""
    originals, by_language = set[str](), dict[str, set[str]]()
    for file in (file for package in ("django", "wagtail") for file in sorted(_folder(package).rglob("*.mo"))):
        with file.open("rb") as opened:
            catalogue = cast(Any, gettext.GNUTranslations(opened))._catalog
        if (language := file.parts[-3].partition("_")[0]) != "en":
            pairs = [(key, text) for key, text in catalogue.items() if isinstance(key, str) and key and key != text]
            originals.update(key.rpartition("\x04")[2] for key, _ in pairs)
            by_language.setdefault(language, set()).update(t for _, t in pairs if " " in t and is_latin(t))
    samples = (random.sample(sorted(texts), min(len(texts), _PER_LANGUAGE)) for texts in by_language.values())
    return sorted(originals), [text for sample in samples for text in sample]


def common_words(random: Random, count: int) -> Iterator[str]:
    """Strings of each language's commonest words."""
    files = sorted(_folder("stop_words").rglob("*.txt"))
    lists = [text.split() for file in files if file.stem != "english" and is_latin(text := file.read_text("utf-8"))]
    for _ in range(count):
        yield " ".join(random.sample(random.choice(lists), random.randint(2, 4)))


def vocabulary(random: Random, in_english: list[str]) -> Iterator[str]:
    """Each word that the models know, names included, between words as often as English uses them."""
    known = Tokenizer.from_file(str(TABLE_FILE.with_name(TOKENIZER_FILE))).get_vocab()
    usual = [word for text in in_english for word, _ in weighted_words(text)[:8]]
    for word in sorted(word for word in known if word.isascii() and word.isalpha() and len(word) > 3) * 2:
        yield " ".join([word, *random.sample(usual, random.randint(1, 2))])


def pieces(texts: list[str], random: Random) -> list[str]:
    """Each text, and a few words from within it."""
    starts = ((words, random.randrange(len(words))) for text in texts if len(words := text[:2000].split()) > 4)
    return texts + [" ".join(words[at : at + random.randint(2, 5)]) for words, at in starts]


def with_jargon(texts: list[str], in_english: list[str], random: Random) -> list[str]:
    """Some of the texts with an English word or two, as developers write in every language."""
    words = [word for text in in_english for word, _ in weighted_words(text)[:4] if len(word) > 3]
    longer = [text for text in texts if 3 <= len(text.split()) <= 8]
    return [" ".join([text, *random.sample(words, random.randint(1, 2))]) for text in longer[::2]]


def matrix(texts: list[str]) -> csr_matrix:
    rows = [[(bucket, weight) for word, weight in weighted_words(t) for bucket in buckets_of(word)] for t in texts]
    buckets, weights = zip(*(entry for row in rows for entry in row), strict=True)
    return csr_matrix((weights, buckets, np.cumsum([0, *map(len, rows)])), (len(texts), BUCKETS))


def _folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec and spec.origin, f"{package} is not installed; see recipe/requirements.txt"
    return Path(spec.origin).parent


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipe.language", description=__doc__)
    parser.add_argument("data", type=Path)
    random = Random(0)
    originals, translated = translations(random)
    ours = pieces(english(parser.parse_args().data, random) + originals, random)
    others = [*translated, *common_words(random, int(_COMMON_WORDS_PER_TEXT * len(translated)))]
    others += with_jargon(others, ours, random)
    ours += [*vocabulary(random, ours)]
    labels = [False] * len(ours) + [True] * len(others)
    fitted = LogisticRegression(C=0.3, solver="liblinear", dual=True, random_state=0).fit(matrix(ours + others), labels)
    table = np.append(fitted.coef_[0], fitted.intercept_)
    np.save(TABLE_FILE, (table / STEP).round().clip(-127, 127).astype(np.int8))
    print(f"{len(ours):,} English texts and {len(others):,} others; the bias is {table[-1]:.2f}")


if __name__ == "__main__":
    main()
