"""The gates that a policy has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from guardrail.gates import Gate
from guardrail.gates.credentials import Credentials
from guardrail.gates.custom import OwnGate
from guardrail.gates.done import DoneGate
from guardrail.gates.prose import ProseGate
from guardrail.gates.result import ResultGate
from guardrail.gates.risk.training import TrainableRiskGate
from guardrail.gates.route import RouteGate
from guardrail.gates.selection import WEIGHTS, Models
from guardrail.policy.schema import Moment, Policy
from guardrail.steps import STEP_TYPES
from guardrail.storage.tables import decisions

_BUILT_IN: dict[str, type[Gate[Any]]] = {}
_last_built: tuple[Policy | None, dict[str, Gate[Any]]] = (None, {})


def register(name: str, gate: type[Gate[Any]]) -> None:
    _BUILT_IN[name], STEP_TYPES[name], WEIGHTS[name] = gate, gate.step_type, gate.weights


register("risk", TrainableRiskGate)
register("route", RouteGate)
register("result", ResultGate)
register("done", DoneGate)


def gate_type(name: str) -> type[Gate[Any]]:
    return _BUILT_IN.get(name, OwnGate)


def gates_at(*moments: Moment) -> list[str]:
    """The names of the built-in gates that log those moments."""
    return [name for name, gate in _BUILT_IN.items() if gate.moment in moments]


def is_logged_call() -> sql.ColumnElement[bool]:
    """The condition that a row of the log is a tool call."""
    return decisions.c.gate.in_(gates_at("tool_call"))


def build_gates(policy: Policy, models: Models, own_files: Sequence[Path]) -> dict[str, Gate[Any]]:
    """Builds each of the policy's gates. A call that changes one of `own_files` will ask."""
    risk = TrainableRiskGate(policy, models, own_files)
    credentials, types = Credentials(risk), {name: gate_type(name) for name in (*_BUILT_IN, *policy.gates)}
    return {
        name: gate(name, policy, models, credentials) if issubclass(gate, ProseGate) else risk
        for name, gate in types.items()
    }


def gate_of(policy: Policy, name: str) -> Gate[Any]:
    """Returns a gate for work that needs no guard, such as checking labels. No model is loaded."""
    global _last_built
    built_for, gates = _last_built
    if built_for is not policy:
        _last_built = policy, (gates := build_gates(policy, Models(policy), ()))
    return gates[name]
