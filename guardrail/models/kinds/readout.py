"""`readout:MODEL` and `lora:DIR`: a causal model's next-token probabilities for the allowed answers."""

from guardrail._util.extras import require
from guardrail.models import DecisionModel
from guardrail.models.kinds import Kind
from guardrail.models.kinds.folders import ADAPTER_FILE, CONFIG_FILE, find_folder
from guardrail.models.kinds.options import split
from guardrail.models.kinds.prompt import LocalOptions
from guardrail.models.kinds.served import ServedOptions, ServedReadout
from guardrail.models.kinds.shortlist import Shortlisted
from guardrail.redact import Redactor


def _is_local(source: str) -> bool:
    return "url" not in split(source)[1]


def _load_readout(source: str, redact: Redactor) -> DecisionModel:
    if not _is_local(source):
        model, served = ServedOptions.split(source)
        return Shortlisted(ServedReadout(model, served, redact), served.shortlist)
    place, options = LocalOptions.split(source)
    for module in ("torch", "transformers"):
        require(module, "train")
    folder = find_folder(place, CONFIG_FILE)
    from guardrail.models.kinds.causal import Readout

    return Shortlisted(Readout(folder, options), options.shortlist)


def _load_lora(source: str, redact: Redactor) -> DecisionModel:
    place, _ = LocalOptions.split(source)
    for module in ("torch", "transformers", "peft"):
        require(module, "train")
    folder = find_folder(place, ADAPTER_FILE)
    from guardrail.models.kinds.adapter import load_adapted

    readout, options = load_adapted(folder, source)
    return Shortlisted(readout, options.shortlist)


READOUT = Kind(_load_readout, _is_local, takes_lora=True)
LORA = Kind(_load_lora, _is_local)
