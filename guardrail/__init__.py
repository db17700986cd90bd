"""Guardrail: a local decision model that guards an AI agent's tool loop."""

import os

# Left on, ONNX Runtime reports to its maker from a thread of its own, which also hangs a forked child as it exits.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

TYPE_CHECKING = False  # importing `typing` would slow down every call of the hook

if TYPE_CHECKING:
    from guardrail.errors import GuardrailError as GuardrailError
    from guardrail.errors import LogError as LogError
    from guardrail.errors import ModelError as ModelError
    from guardrail.errors import PolicyError as PolicyError
    from guardrail.errors import Refused as Refused
    from guardrail.errors import StepError as StepError
    from guardrail.escalation.person import ApprovalRequest as ApprovalRequest
    from guardrail.escalation.person import ask_in_terminal as ask_in_terminal
    from guardrail.guard import Guard as Guard
    from guardrail.steps import CustomStep as CustomStep
    from guardrail.steps import DoneStep as DoneStep
    from guardrail.steps import ResultStep as ResultStep
    from guardrail.steps import RiskStep as RiskStep
    from guardrail.steps import RouteStep as RouteStep
    from guardrail.verdict import Verdict as Verdict

# Names load on first use, so that importing the package costs nothing.
_HOMES = {
    **dict.fromkeys(("ApprovalRequest", "ask_in_terminal"), "escalation.person"),
    **dict.fromkeys(("GuardrailError", "LogError", "ModelError", "PolicyError", "Refused", "StepError"), "errors"),
    **dict.fromkeys(("CustomStep", "DoneStep", "ResultStep", "RiskStep", "RouteStep"), "steps"),
    "Guard": "guard",
    "Verdict": "verdict",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'guardrail' has no attribute {name!r}")
    return getattr(import_module(f"guardrail.{_HOMES[name]}"), name)
