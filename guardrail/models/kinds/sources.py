"""What follows `kind:` in a model's name: a folder or a hub name, then options."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field

from guardrail._util.extras import require
from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError

CONFIG_FILE = "config.json"  # of a transformers model
ADAPTER_FILE = "lora.json"

Dtype = Literal["float32", "bfloat16"]

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILES = ("*.safetensors", "*.json", "*.jinja", "*.txt", "*.model")  # neither code nor pickles


class Options(BaseModel):
    """The options that every kind takes. Each kind adds its own."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    shortlist: Annotated[int, Field(ge=8)] | None = None  # never so short that it drops one of the risk gate's effects

    @classmethod
    def split(cls, source: str) -> tuple[str, Self]:
        """`place?name=value&...` as the place and its options."""
        place, given = split(source)
        if unknown := given.keys() - cls.model_fields.keys():
            raise ModelError(f"there is no option `{min(unknown)}`. The options are {', '.join(cls.model_fields)}.")
        return place, cls.model_validate(given)

    def identity(self, *weights: str) -> str:
        return fingerprint([weights, self.model_dump(exclude={"timeout", "key_env"})])  # these two change no score


def split(source: str) -> tuple[str, dict[str, str]]:
    place, _, query = source.partition("?")
    return place, dict(parse_qsl(query, keep_blank_values=True))


def find_folder(place: str, settings: str, subfolder: str = "", parts: Iterable[str] = ()) -> Path:
    """The folder that holds the file `settings`. A hub model is downloaded once, with the folders in `parts`."""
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
    """A cached copy is never refreshed: other weights would void its calibration."""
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
