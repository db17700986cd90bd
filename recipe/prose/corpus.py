"""The training rows, the model-written examples, and which groups are held out."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import TypeVar

EXAMPLES = Path(__file__).parent.parent / "examples"
WRITTEN_HELD_OUT = 0.15

T = TypeVar("T")


def is_held_out(group: str, share: float) -> bool:
    return zlib.crc32(group.encode()) / 2**32 < share


def written(kind: str, held_out: bool | None = None, folder: str = "prose") -> dict[str, list[list[str]]]:
    """Model-written examples of one kind: under each `# heading`, lines of fields split by `|`.

    With `held_out`, only the sections that are, or are not.
    """
    sections: dict[str, list[list[str]]] = {}
    for file in sorted([*EXAMPLES.glob(f"{folder}/{kind}.txt"), *EXAMPLES.glob(f"{folder}/{kind}-*.txt")]):
        for line in file.read_text(encoding="utf-8").splitlines():
            if line.startswith("# "):
                section = sections.setdefault(line[2:], [])
            elif not line.startswith("//"):
                section.append([field.strip().replace("¦", "|") for field in line.split("|")])
    return {name: lines for name, lines in sections.items() if held_out in (None, is_held_out(name, WRITTEN_HELD_OUT))}


def some(items: Sequence[T], most: int, random: Random) -> list[T]:
    return random.sample(items, min(most, len(items)))


def of_like_length(items: Sequence[T], length: Callable[[T], int], size: int, random: Random) -> list[list[T]]:
    """Batches that need little padding, and differ from one call to the next."""
    ranked = sorted(items, key=lambda item: length(item) * random.uniform(0.85, 1.15))
    return [ranked[at : at + size] for at in range(0, len(ranked), size)]
