"""The types of value that the sections of a policy share."""

import re
import sys
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

Share = Annotated[float, Field(gt=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Scalar = bool | int | float | str
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST_DURATION = 3650 * 86_400


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_seconds(duration: Any) -> float:
    found = _DURATION.fullmatch(str(duration))
    if not (found and 1 <= (seconds := float(found[1]) * _UNIT_SECONDS[found[2]]) <= _LONGEST_DURATION):
        raise ValueError(f"`{duration}` is not a duration from 1s to 3650d. Write one such as 30s, 15m, 24h, 7d or 4w")
    return seconds


Duration = Annotated[
    float, BeforeValidator(_as_seconds, json_schema_input_type=str), PlainSerializer(lambda seconds: f"{seconds}s")
]
Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
SomeNames = Annotated[list[Text], Field(min_length=1)]
OneOrMoreNames = Annotated[SomeNames, BeforeValidator(as_list, json_schema_input_type=str | list[str])]


class Section(BaseModel):
    # Reading the fields' descriptions is slow, so it is done only for `python -m guardrail.policy.schema`.
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=__package__ in sys.orig_argv, defer_build=True
    )
