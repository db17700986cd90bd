"""The options that follow `?` in a model's name."""

from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field

from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError

Dtype = Literal["float32", "bfloat16"]


class Options(BaseModel):
    """The options that every kind takes. Each kind adds its own."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    shortlist: Annotated[int, Field(ge=8)] | None = None  # never so short that it drops one of the risk gate's effects

    @classmethod
    def split(cls, source: str) -> tuple[str, Self]:
        """Splits `place?name=value&...` into the place and its checked options."""
        place, given = split(source)
        if unknown := given.keys() - cls.model_fields.keys():
            raise ModelError(f"there is no option `{min(unknown)}`. The options are {', '.join(cls.model_fields)}.")
        return place, cls.model_validate(given)

    def identity(self, *weights: str) -> str:
        return fingerprint([weights, self.model_dump(exclude={"timeout", "key_env"})])  # these two change no score


def split(source: str) -> tuple[str, dict[str, str]]:
    place, _, query = source.partition("?")
    return place, dict(parse_qsl(query, keep_blank_values=True))
