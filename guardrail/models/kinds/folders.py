"""Finds a model's folder, on the disk or on the hub, and hashes its files."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from guardrail._util.extras import require
from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError

CONFIG_FILE = "config.json"  # of a transformers model
ADAPTER_FILE = "lora.json"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILES = ("*.safetensors", "*.json", "*.jinja", "*.txt", "*.model")  # neither code nor pickles


def find_folder(place: str, settings: str, subfolder: str = "", parts: Iterable[str] = ()) -> Path:
    """Finds the folder with the file `settings`. A hub model is downloaded once, with the folders in `parts`."""
    root = Path(place).expanduser()
    if not (place and root.is_dir()):
        if not _HUB_NAME.fullmatch(place) or root.parent.is_dir():
            raise ModelError("there is no such folder, and it is not a hub name such as `owner/model`.")
        root = _from_hub(place, settings, Path(subfolder), parts)
    if not (root / subfolder / settings).is_file():
        raise ModelError(f"{root / subfolder} has no {settings}, so it does not hold this kind of model.")
    return root / subfolder


def hash_of(files: Iterable[Path]) -> str:
    digests = []
    for file in sorted(files):
        with file.open("rb") as content:
            digests.append(hashlib.file_digest(content, "sha256").hexdigest())
    return fingerprint(digests)


def model_files(folder: Path) -> list[Path]:
    return [file for pattern in _MODEL_FILES for file in folder.glob(pattern)]


def _from_hub(name: str, settings: str, subfolder: Path, parts: Iterable[str]) -> Path:
    """Downloads a model. A cached copy is never refreshed, because other weights would void its calibration."""
    require("huggingface_hub", "train")
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(name, (subfolder / settings).as_posix())
    if isinstance(cached, str) and any(Path(cached).parent.glob("*.safetensors")):
        return Path(cached).parents[len(subfolder.parts)]
    folders = {subfolder, *(subfolder / part for part in parts)}
    try:
        files = [file for file in map(Path, hub.list_repo_files(name)) if file.parent in folders]
        wanted = [file.as_posix() for file in files if any(map(file.match, _MODEL_FILES))]
        for patterns in ([file for file in wanted if Path(file) != subfolder / settings], wanted):
            root = hub.snapshot_download(name, allow_patterns=patterns)  # `settings` comes last, to mark a whole copy
    except Exception as error:
        raise ModelError(f"there is no such folder, and the download from the hub failed. {error}") from error
    return Path(root)
