"""The pretrained models that the recipes start from, each at a fixed revision."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download


@dataclass(frozen=True)
class Base:
    name: str  # on the Hugging Face hub, or a folder
    revision: str | None = None

    def folder(self) -> Path:
        """Downloads the model, unless it is at hand."""
        if Path(self.name).is_dir():
            return Path(self.name)
        return Path(snapshot_download(self.name, revision=self.revision, allow_patterns=["*.json", "*.safetensors"]))


RISK_BASE = Base("sentence-transformers/all-MiniLM-L12-v2", "a50ef00143b4d5391434df20ae11632588ac25be")
PROSE_BASE = Base("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
JOINT_BASE = Base("cross-encoder/nli-deberta-v3-xsmall", "a150876415327c80daeff35ca6f68f5ed8cf5c24")
