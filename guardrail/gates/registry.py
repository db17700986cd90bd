"""The gates that a policy has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guardrail.gates import Gate
from guardrail.gates.custom.gate import OwnGate
from guardrail.gates.done.gate import DoneGate
from guardrail.gates.result.gate import ResultGate
from guardrail.gates.risk.gate import RiskGate
from guardrail.gates.route.gate import RouteGate
from guardrail.gates.selection import Models
from guardrail.policy.schema import Policy


def build_gates(policy: Policy, models: Models, own_files: Sequence[Path]) -> dict[str, Gate[Any]]:
    """`own_files` are the guard's own, which a call may not change unasked."""
    risk = RiskGate(policy, models, own_files)
    return {
        "risk": risk,
        "route": RouteGate(policy.route, models),
        "result": ResultGate(policy.result, models, risk),
        "done": DoneGate(policy.done, models),
        **{name: OwnGate(settings, models, risk) for name, settings in policy.gates.items()},
    }
