"""`readout:MODEL` and `lora:DIR`: a causal model's next-token probabilities for the allowed answers."""

from typing import Annotated

from pydantic import Field

from guardrail._util.extras import require
from guardrail.models import DecisionModel
from guardrail.models.kinds.prompt import ReadoutOptions
from guardrail.models.kinds.served import ServedOptions, ServedReadout
from guardrail.models.kinds.shortlist import Shortlisted
from guardrail.models.kinds.sources import CONFIG_FILE, Dtype, find_folder, split
from guardrail.redact import Redactor

ADAPTER_FILE = "lora.json"


class LocalOptions(ReadoutOptions):
    spellings: Annotated[int, Field(ge=1, le=4)] = 4
    max_tokens: Annotated[int, Field(ge=64)] = 2048
    dtype: Dtype = "float32"


def load(kind: str, source: str, redact: Redactor) -> DecisionModel:
    if kind == "readout" and "url" in split(source)[1]:
        model, served = ServedOptions.split(source)
        return Shortlisted(ServedReadout(model, served, redact), served.shortlist)
    place, options = LocalOptions.split(source)
    for module in ("torch", "transformers", *(["peft"] if kind == "lora" else [])):
        require(module, "train")
    folder = find_folder(place, ADAPTER_FILE if kind == "lora" else CONFIG_FILE)
    if kind == "lora":
        from guardrail.models.kinds.adapter import load_adapted

        readout, options = load_adapted(folder, source)
    else:
        from guardrail.models.kinds.causal import Readout

        readout = Readout(folder, options)
    return Shortlisted(readout, options.shortlist)
