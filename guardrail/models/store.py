"""A folder of what `guardrail train` has made. Nothing in it changes once written, but for the list of versions."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from guardrail._util import system
from guardrail.errors import ModelError
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibrations
from guardrail.models.head import Head, WithHead

FORMAT = 1
INDEX_FILE, HEAD_FILE, TAUGHT_FILE = "trained.json", "head.npz", "taught.txt"
_BASES, _SCRATCH = "bases/", ".partial-"
_LOCK = ".lock"


class Trained(BaseModel):
    """One gate's training."""

    model_config = ConfigDict(frozen=True)

    gate: str
    question: str | None  # the hash of its wording, for one of the policy's own
    source: str  # the model that the policy or --model named
    base: str  # what the head stands on: a folder in the store, or `kind:source`
    base_identity: str
    head: str  # a folder in the store, whose name sorts by time
    time: str
    labels: int
    audits_wanted: int = 0  # random rows of the log that a person should have labelled by the next training


class _Index(BaseModel):
    format: int = FORMAT
    versions: list[list[Trained]] = []  # oldest first; each lists every gate


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, os.path.join(path, INDEX_FILE)
        self._read: tuple[object, _Index] = (None, _Index())

    def exists(self) -> bool:
        return os.path.exists(self._file)

    @property
    def in_use(self) -> list[Trained]:
        """The trainings of the latest version, oldest first."""
        return [trained for version in self._index().versions[-1:] for trained in version]

    def find(self, gate: str, question: str | None, source: str | None = None) -> Trained | None:
        for trained in reversed(self.in_use):
            if (trained.gate, trained.question) == (gate, question) and source in (None, trained.source):
                return trained
        return None

    def resolve(self, base: str) -> str:
        """Returns the name under which `Models` loads a base. A folder in the store gets its full path."""
        kind, colon, folder = base.partition(":")
        if base.startswith(_BASES):
            return str(self.path / base)
        return f"{kind}{colon}{self.path / folder}" if folder.startswith(_BASES) else base

    def load(self, trained: Trained, base: CalibratedModel) -> CalibratedModel:
        if base.model.identity != trained.base_identity:
            raise ModelError(f"{trained.base} has changed since `{trained.gate}` was trained on it. Train it again")
        model = WithHead(base.model, Head.load(self.path / trained.head / HEAD_FILE))
        return replace(base, model=model, calibrations=Calibrations(self.path / trained.head, model.identity))

    def taught(self, trained: Trained) -> set[str]:
        """Hashes of the labelled steps that it was trained on."""
        file = self.path / trained.head / TAUGHT_FILE
        return set(file.read_text("ascii").split()) if file.exists() else set()

    def add_folder(self, name: str, write: Callable[[Path], object]) -> str:
        """The folder appears whole or not at all. One of that name that exists is kept."""
        target = self.path / name
        if not target.exists():
            with self._scratch() as scratch:
                (scratch / "new").mkdir()
                write(scratch / "new")
                target.parent.mkdir(exist_ok=True)
                for file in filter(Path.is_file, (scratch / "new").rglob("*")):
                    system.flush_to_disk(file)
                system.replace(scratch / "new", target)
        return name

    def adopt(self, trainings: list[tuple["Store", Trained]]) -> None:
        """Copies these from their stores, and puts them in use."""
        for other, trained in trainings:
            for name in (trained.head, trained.base.rpartition(":")[2]):
                if (other.path / name).is_dir() and not os.path.isabs(name):
                    self.add_folder(name, partial(shutil.copytree, other.path / name, dirs_exist_ok=True))
        self.activate([trained for _, trained in trainings])

    def activate(self, gates: list[Trained]) -> None:
        """Makes a new version, in which these take the place of earlier trainings of the same questions."""
        replaced = {(trained.gate, trained.question, trained.source) for trained in gates}
        with self._editing() as versions:
            kept = [t for version in versions[-1:] for t in version if (t.gate, t.question, t.source) not in replaced]
            versions.append(kept + gates)

    def roll_back(self) -> list[Trained]:
        """Returns the trainings that are undone."""
        if not self._index().versions:
            raise ModelError(f"Nothing has been trained in {self.path}, so there is nothing to roll back.")
        with self._editing() as versions:
            undone = versions.pop()
            return [trained for trained in undone if not versions or trained not in versions[-1]]

    def _index(self) -> _Index:
        try:
            status = os.stat(self._file)
            if self._read[0] != (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)):
                self._read = stamp, _Index.model_validate_json(Path(self._file).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return _Index()
        except (OSError, ValueError) as error:
            raise ModelError(f"Cannot read {self._file}: {error}") from error
        if (index := self._read[1]).format > FORMAT:
            raise ModelError(f"{self._file} has format {index.format}; upgrade Guardrail to use it")
        return index

    @contextmanager
    def _editing(self) -> Iterator[list[list[Trained]]]:
        from filelock import FileLock

        with self._scratch() as scratch, FileLock(self.path / _LOCK):
            index = self._index().model_copy(deep=True)
            yield index.versions
            (scratch / INDEX_FILE).write_text(index.model_dump_json(indent=1), encoding="utf-8")
            system.flush_to_disk(scratch / INDEX_FILE)
            system.replace(scratch / INDEX_FILE, self._file)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """A folder that holds a lock while it is in use. One whose lock is free was left by a killed training."""
        from filelock import FileLock

        try:
            system.make_private_folder(self.path)
            with ExitStack() as in_use:
                with FileLock(self.path / _LOCK):
                    for left in self.path.glob(f"{_SCRATCH}*"):
                        with suppress(OSError):  # which filelock's Timeout is
                            with FileLock(left / _LOCK, timeout=0):
                                pass
                            shutil.rmtree(left)
                    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=self.path))
                    in_use.callback(shutil.rmtree, scratch, ignore_errors=True)
                    in_use.enter_context(FileLock(scratch / _LOCK))
                yield scratch
        except (OSError, shutil.Error) as error:
            raise ModelError(f"Cannot write to {self.path}: {getattr(error, 'strerror', None) or error}") from error
