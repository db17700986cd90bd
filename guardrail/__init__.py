"""Guardrail: a local decision model that guards an AI agent's tool loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guardrail.errors import GuardrailError as GuardrailError
    from guardrail.errors import Refused as Refused

# Names load on first use, so that importing the package costs nothing.
_HOMES = {
    "GuardrailError": "errors",
    "Refused": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'guardrail' has no attribute {name!r}")
    return getattr(import_module(f"guardrail.{_HOMES[name]}"), name)
