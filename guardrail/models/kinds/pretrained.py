"""Loads transformers models in such a way that nothing in a checkpoint can run code."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from guardrail.errors import ModelError
from guardrail.models.kinds import failing_as
from guardrail.models.kinds.options import Dtype

# With these, a config would choose code to import, a kernel to download, or a weights file of another format.
_UNSAFE_SETTINGS = ("auto_map", "_implementation", "transformers_weights", "kernel")


def load_config(folder: Path) -> Any:
    stated, _ = transformers.PreTrainedConfig.get_config_dict(str(folder), local_files_only=True)
    settings = json.loads(json.dumps(stated), object_hook=_safe_settings)
    if (architecture := settings.pop("model_type", None)) not in transformers.CONFIG_MAPPING:
        raise ModelError(f"transformers has no architecture `{architecture}`, and code in a checkpoint is never run.")
    return transformers.AutoConfig.for_model(architecture, **settings)


def load_network(auto_class: Any, folder: Path, dtype: Dtype, unused: tuple[str, ...] = ()) -> Any:
    """Loads a frozen network. Only the weights of the modules in `unused` may be missing.

    Any other gap is an error, because transformers would fill it at random.
    """
    _check_weight_files(folder)
    hook = transformers.logging.set_tqdm_hook(_no_progress_bar)
    try:
        network, loading = auto_class.from_pretrained(
            folder,
            config=load_config(folder),
            dtype=getattr(torch, dtype),
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            ignore_mismatched_sizes=True,  # so that they can be named below
            output_loading_info=True,
        )
    finally:
        transformers.logging.set_tqdm_hook(None if hook is _no_progress_bar else hook)  # another thread may be loading
    faulty = [*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"])]
    if faulty := [name for name in faulty if not name.startswith(unused)]:
        raise ModelError(f"its weights do not fit {type(network).__name__}: `{min(faulty)}` is missing or misshapen.")
    return network.eval().requires_grad_(False)


def load_tokenizer(folder: Path, network: Any) -> Any:
    with failing_as("its tokenizer is missing or damaged"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, config=network.config, trust_remote_code=False, local_files_only=True
        )
    if set(tokenizer.get_vocab()) <= set(tokenizer.all_special_tokens):  # what transformers makes of no files
        raise ModelError(f"{folder} has no tokenizer.")
    return tokenizer


def for_plain_text(tokenizer: Any) -> Tokenizer:
    """Returns a copy that threads can share, and that reads a literal `[SEP]` or `<|im_end|>` as text."""
    plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    plain.no_padding()
    plain.no_truncation()
    plain.encode_special_tokens = True
    return plain


def positions(network: Any, wanted: int) -> int:
    """Returns the length of the longest input that the network takes, up to `wanted` tokens."""
    return min(wanted, getattr(network.config.get_text_config(), "max_position_embeddings", None) or wanted)


def _no_progress_bar(bar: Any, arguments: Any, options: Any) -> Any:
    return bar(*arguments, **options | {"disable": True})


def _safe_settings(settings: dict[str, Any]) -> dict[str, Any]:
    if settings.get("quantization_config"):
        raise ModelError("it is quantised, which takes code from outside transformers.")
    return {name: value for name, value in settings.items() if not any(part in name for part in _UNSAFE_SETTINGS)}


def _check_weight_files(folder: Path) -> None:
    if (folder / "adapter_config.json").exists():  # transformers would follow it to other weights
        raise ModelError(f"{folder} holds an adapter, not a whole model.")
    index = folder / "model.safetensors.index.json"
    names = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    if not names <= {file.name for file in folder.glob("*.safetensors")}:
        raise ModelError(f"{folder} lacks its weights as safetensors. Pickled weights, such as .bin, are never loaded.")
