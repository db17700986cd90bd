"""Prunes the base model's vocabulary, which is two thirds of its size."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

_SIZE, _COMMONEST = 32_000, 24_000
_LAST_LATIN = "\u024f"


def prune(source: Path, texts: Sequence[str], target: Path) -> list[int]:
    """Writes the smaller tokenizer, and returns the former id of each of its pieces.

    It keeps the commonest pieces, the Latin characters, with which it can spell any word, and what `texts` use most.
    """
    spec = json.loads(source.read_bytes())
    pieces, whole = spec["model"]["vocab"], Tokenizer.from_file(str(source))
    whole.no_padding()
    used = Counter(at for encoding in whole.encode_batch(list(texts)) for at in set(encoding.ids))
    kept = {*range(_COMMONEST), *(at for at, (text, _) in enumerate(pieces) if len(text) == 1 and text <= _LAST_LATIN)}
    others = sorted(set(range(len(pieces))) - kept, key=lambda at: (-min(used[at], 3), at))
    ids = sorted([*kept, *others[: _SIZE - len(kept)]])
    spec["model"]["vocab"] = [[pieces[at][0], round(pieces[at][1], 3)] for at in ids]
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] < _COMMONEST]
    target.write_text(json.dumps(spec | {"padding": None, "truncation": None}, ensure_ascii=False), encoding="utf-8")
    return ids
