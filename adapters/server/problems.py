"""Errors, in the form that each endpoint's clients expect."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from guardrail.errors import LogError, ModelError, StepError, TooLong
from guardrail.escalation.inbox import Closed, NoSuchAsk
from guardrail.steps import describe


@dataclass
class Problem(Exception):
    status: int
    kind: str
    message: str
    fields: list[dict[str, Any]] | None = None  # with 422: what is wrong where

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        match error:
            case Problem():
                return error
            case ValidationError():  # without the values, which may be secret
                found = error.errors()[:20]
                fields = [{"loc": ["body", *each["loc"]], "msg": each["msg"], "type": each["type"]} for each in found]
                return cls(422, "invalid_request", describe(error)[:1000], fields)
            case NoSuchAsk():
                return cls(404, "not_found", str(error))
            case Closed():
                return cls(409, "conflict", str(error))
            case TooLong():
                return cls(400, "max_tokens_exceeded", str(error))
            case StepError():
                fields = [{"loc": ["body"], "msg": str(error)[:1000], "type": "value_error"}]
                return cls(422, "invalid_request", str(error)[:1000], fields)
            case LogError() | ModelError():
                return cls(503, "unavailable", str(error))
        return cls(500, "internal_error", f"The guard failed ({type(error).__name__}).")

    @property
    def headers(self) -> dict[str, str]:
        return {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(self.status, {})

    def for_jev(self) -> tuple[int, dict[str, Any]]:
        return self.status, {"detail": self.fields or {"error_type": self.kind, "message": self.message}}

    def for_openai(self) -> tuple[int, dict[str, Any]]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        code = "context_length_exceeded" if self.kind == "max_tokens_exceeded" else self.kind
        error = {"message": self.message, "type": kind, "param": None, "code": code}
        return 400 if self.status == 422 else self.status, {"error": error}


def check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise Problem(400, "limit_exceeded", f"{count:,} {what} are more than the limit of {most:,}.")
