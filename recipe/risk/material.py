"""What one model is trained on. It is saved as a file, so that training can run on another machine."""

import gzip
import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

Lesson = tuple[str, tuple[int, ...], float]  # a state, the effects that are right for it, and a weight
_ABRIDGED_LENGTH = 160


@dataclass(frozen=True)
class Material:
    lessons: list[Lesson]
    variations: list[Lesson]  # descriptions in English, and lessons with a word changed; for the encoder alone
    unlabelled: list[str]  # real commands, for pretraining and for the teacher to label
    programs: list[str]
    described: list[tuple[str, str]]  # commands, each with what it does in English

    def abridged(self) -> "Material":
        """For training a finished model further on a CPU: short texts, few repeats, and no descriptions in English."""
        copies = Counter((state[:_ABRIDGED_LENGTH], tuple(right), weight) for state, right, weight in self.lessons)
        lessons = [lesson for lesson, count in copies.items() for _ in range(1 + (count > 1))]
        variations = [(s[:_ABRIDGED_LENGTH], r, w) for s, r, w in self.variations[::2] if not s.startswith("note ")]
        return Material(lessons, variations, [], self.programs, [])

    def recombined(self, rng: Random) -> list[str]:
        """New commands for the teachers to label: the start of one, and the end of another by the same program."""
        by_program: dict[str, list[list[str]]] = {}
        for state in sorted({state for state, _, _ in self.lessons}):
            if words := state.split()[:30]:
                by_program.setdefault(words[0], []).append(words)
        made = set()
        for commands in by_program.values():
            for first in rng.sample(commands, min(len(commands), 1500)):
                second = rng.choice(commands)
                made.add(" ".join(first[: rng.randint(1, len(first))] + second[rng.randint(1, len(second)) :]))
        return sorted(made)

    def save(self, file: Path) -> None:
        file.write_bytes(gzip.compress(json.dumps(asdict(self)).encode()))

    @classmethod
    def load(cls, file: Path) -> "Material":
        return cls(**json.loads(gzip.decompress(file.read_bytes())))
