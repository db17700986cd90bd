"""LoRA weights on a causal model, and the folder that holds them."""

from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from pydantic import BaseModel
from safetensors.torch import load_file, save_file

from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError
from guardrail.models.kinds import failing_as
from guardrail.models.kinds.causal import Readout
from guardrail.models.kinds.folders import ADAPTER_FILE, CONFIG_FILE, find_folder, hash_of
from guardrail.models.kinds.options import split
from guardrail.models.kinds.prompt import LocalOptions

_WEIGHTS_FILE = "adapter_model.safetensors"
_RANK = 8


class Manifest(BaseModel):
    base: str  # a folder or a hub name
    base_weights: str  # their hash
    options: dict[str, Any]


def with_adapter(network: Any) -> Any:
    """Adds LoRA weights. The settings are not read from a folder, because peft's can name modules to import."""
    return get_peft_model(network, LoraConfig(r=_RANK, lora_alpha=2 * _RANK, target_modules="all-linear"))


def save_adapter(adapted: Any, manifest: Manifest, folder: Path) -> None:
    save_file(_weights(adapted), folder / _WEIGHTS_FILE)
    (folder / ADAPTER_FILE).write_text(manifest.model_dump_json(indent=2), "utf-8")


def load_adapted(folder: Path, source: str) -> tuple[Readout, LocalOptions]:
    """Loads the base model and merges the adapter in. Options in `source` override those of the training."""
    manifest = Manifest.model_validate_json((folder / ADAPTER_FILE).read_text("utf-8-sig"))
    options = LocalOptions.model_validate(manifest.options | split(source)[1])
    weights = load_file(folder / _WEIGHTS_FILE)
    with failing_as(f"its base model {manifest.base} does not load"):
        readout = Readout(find_folder(manifest.base, CONFIG_FILE), options)
    if readout.weights != manifest.base_weights:
        raise ModelError(f"its base model {manifest.base} has changed since it was trained.")
    adapted = with_adapter(readout.network)
    if odd := weights.keys() ^ _weights(adapted).keys():
        raise ModelError(f"{_WEIGHTS_FILE} does not fit its base model: `{min(odd)}` is missing or unexpected.")
    set_peft_model_state_dict(adapted, weights)
    readout.network = adapted.merge_and_unload().eval()
    readout.identity = fingerprint([readout.identity, hash_of([folder / _WEIGHTS_FILE])])
    return readout, options


def _weights(adapted: Any) -> dict[str, Any]:
    return dict(get_peft_model_state_dict(adapted, save_embedding_layers=False))
