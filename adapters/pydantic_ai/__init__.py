"""Guardrail for Pydantic AI."""

from guardrail._util.extras import require

require("pydantic_ai", extra="pydantic-ai")

from guardrail.adapters.pydantic_ai.capability import Guardrail  # noqa: E402

__all__ = ["Guardrail"]
