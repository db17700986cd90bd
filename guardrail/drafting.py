"""What the model makes of tool definitions: draft rules, and the tools that could never run."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from guardrail.steps import RiskStep, Tool
from guardrail.verdict import Verdict

if TYPE_CHECKING:
    from guardrail.guard import Guard

# With one of these, the arguments decide a call's effect, so the tool's name is no ground for a rule.
_DECIDING_PARAMETERS = frozenset(
    ["command", "commands", "cmd", "code", "script", "sql", "statement", "method", "path", "file_path", "patch"]
)


def _reading(guard: "Guard", tool: Tool) -> Verdict | None:
    """The verdict on a typical call, or None where the arguments decide."""
    takes_sql = "query" in tool.properties and "sql" in f"{tool.name} {tool.description}".lower()
    if takes_sql or not _DECIDING_PARAMETERS.isdisjoint(tool.properties) or tool.name in guard.policy.risk.shells:
        return None
    return guard.rehearse(RiskStep(tool=tool.name, description=tool.description, arguments={}))


def always_refused(guard: "Guard", tools: Sequence[Tool]) -> list[str]:
    """The tools that the model confidently asks about, where there is nobody to ask."""
    if guard.approver is not None or guard.policy.mode != "enforce":
        return []
    verdicts = {tool.name: _reading(guard, tool) for tool in tools}
    return [
        name
        for name, verdict in verdicts.items()
        if verdict and (verdict.action, verdict.decided_by) == ("ask", "model")
    ]


def draft_rules(guard: "Guard", tools: Sequence[Tool]) -> list[str]:
    """Lines of YAML, one rule per tool."""
    lines = []
    for tool in tools:
        name, verdict = json.dumps(tool.name), _reading(guard, tool)
        if verdict is None or verdict.answer is None:
            lines.append(f"# {name}: no rule, because its arguments decide. The model judges each call.")
            continue
        reading = (
            f"{verdict.answer}, {verdict.probabilities[verdict.answer]:.0%}{'' if verdict.confident else ', unsure'}"
        )
        pattern = json.dumps("".join(f"[{c}]" if c in "*?[" else c for c in tool.name))
        lines.append(f"- {verdict.action}: {{tool: {pattern}}}  # {reading}")
        schemas = tool.properties.items()
        numbers = [
            key for key, schema in schemas if isinstance(schema, dict) and schema.get("type") in ("number", "integer")
        ]
        if verdict.action != "allow" and numbers:
            lines.append(f"  # or: allow: {{tool: {pattern}, where: {{{json.dumps(numbers[0])}: {{lte: 100}}}}}}")
    return lines
