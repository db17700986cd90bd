"""What one model is trained on. It is saved as a file, so that training can run on another machine."""

import gzip
import json
from dataclasses import asdict, dataclass
from pathlib import Path

Lesson = tuple[str, tuple[int, ...], float]  # a state, the effects that are right for it, and a weight


@dataclass(frozen=True)
class Material:
    lessons: list[Lesson]
    variations: list[Lesson]  # descriptions in English, and lessons with a word changed; for the encoder alone
    unlabelled: list[str]  # real commands, for pretraining and for the teacher to label
    programs: list[str]

    def save(self, file: Path) -> None:
        file.write_bytes(gzip.compress(json.dumps(asdict(self)).encode()))

    @classmethod
    def load(cls, file: Path) -> "Material":
        return cls(**json.loads(gzip.decompress(file.read_bytes())))
