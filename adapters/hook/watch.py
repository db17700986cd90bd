"""Noticing that a file which the background process has loaded is no longer the same."""

import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path


class Watch:
    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, ...]] = {}

    def add(self, paths: Iterable[Path]) -> None:
        """Watches the paths, which need not exist yet."""
        for file in map(str, paths):
            self._stamps.setdefault(file, _stamp(file))

    def add_open(self, file: Path) -> None:
        """Watches a file that this process writes to. Only its deletion or replacement counts as a change."""
        self._stamps.setdefault(str(file), _stamp(str(file))[:1])

    def add_installation(self) -> None:
        """Watches Guardrail's own code and policies, since its version number stays the same across a `git pull`."""
        for package in ("guardrail", "guardrail.adapters", "guardrail.policies"):
            for pattern in ("*.py", "*.yaml"):
                self.add(Path(str(files(package))).rglob(pattern))

    def add_model(self, folder: Path) -> None:
        for part in (folder / name for name in ("risk", "prose", "joint", "asked", "tokenizer.json", "language.npy")):
            self.add([part, *part.glob("*")])

    def has_changed(self) -> bool:
        return any(_stamp(file)[: len(stamp)] != stamp for file, stamp in list(self._stamps.items()))


def _stamp(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return (0,)
    return status.st_ino, status.st_mtime_ns, status.st_size
