"""Drafting rules from tool definitions, and finding the tools that could never run."""

import json
import re
from collections.abc import Iterator, Sequence
from glob import escape
from typing import TYPE_CHECKING, Any

from guardrail._util.text import name_in_words
from guardrail.calls.effects import HARMLESS
from guardrail.policy.schema import is_among
from guardrail.policy.writing import as_yaml
from guardrail.steps import RiskStep, Tool
from guardrail.verdict import Verdict

if TYPE_CHECKING:
    from guardrail.guard import Guard

# A parameter that holds code or a place decides a call's effect, so the tool's name is no ground for a rule.
_DECIDING = re.compile(
    r"\b(?:command|cmd|code|script|sql|statement|expression|function|method|patch|path|file|filename|filepath|dir"
    r"|directory|folder|source|src|destination|dest|url|uri|endpoint)s?$"
)
_NOT_CODE = re.compile(r"\b(?:zip|postal|country|currency|language|promo|coupon|status|airport) code|payment method")
_NAMED_FOR_LOOKING = re.compile(r"(?:^|__)(?:get|list|read|search|find|describe|show|view)(?![a-z])")
_AMOUNT = re.compile(r"\b(?:amount|price|total|cost|cents|quantity|qty)\b(?! id)")


def always_refused(guard: "Guard", tools: Sequence[Tool]) -> list[str]:
    """The tools that the model confidently asks about, where there is nobody to ask."""
    if guard.approver is not None or guard.policy.mode != "enforce":
        return []
    verdicts = {tool.name: _typical_verdict(guard, tool) for tool in tools}
    return [
        name
        for name, verdict in verdicts.items()
        if verdict and (verdict.action, verdict.decided_by) == ("ask", "model")
    ]


def uncovered_tools(guard: "Guard", tools: Sequence[Tool]) -> list[str]:
    """The tools that no rule names, and that are not plainly harmless."""
    named = [pattern for rule in guard.policy.risk.rules for pattern in rule.match.tools]
    verdicts = {tool.name: _typical_verdict(guard, tool) for tool in tools if not is_among(tool.name, named)}
    return [
        name
        for name, verdict in verdicts.items()
        if (verdict.action != "allow" if verdict and verdict.confident else not _NAMED_FOR_LOOKING.search(name))
    ]


def draft_rules(guard: "Guard", tools: Sequence[Tool]) -> list[str]:
    """Returns the lines of YAML for each tool's rule. No drafted rule allows a call that the model would stop."""
    return [line for tool in tools for line in _draft(tool, _typical_verdict(guard, tool))]


def _draft(tool: Tool, verdict: Verdict | None) -> list[str]:
    no_rule = f"# {json.dumps(tool.name)}: no rule, so the model judges each call."
    if verdict is None or verdict.answer is None:
        return [f"{no_rule} Its arguments decide."]
    reading = f"{verdict.answer}, {verdict.probabilities[verdict.answer]:.0%}"
    named = {"tool": escape(tool.name)}
    only = {} if tool.parameters is None else {"only": list(tool.properties)}
    if verdict.action == "allow" and verdict.answer in HARMLESS:
        return [f"- allow: {as_yaml(named | only)}  # {reading}", "  max_effect: work"]
    bounds = {name: {"gt": 0, "lte": 100} for name, schema in tool.properties.items() if _is_amount(name, schema)}
    allowing = f"# or: - allow: {as_yaml({**named, **({'where': bounds} if bounds else {}), **only})}"
    if _NAMED_FOR_LOOKING.search(tool.name) or not verdict.confident:
        return [f"{no_rule} Its name leaves doubt ({reading}).", allowing]
    return [f"- ask: {as_yaml(named)}  # {reading}", allowing]


def _typical_verdict(guard: "Guard", tool: Tool) -> Verdict | None:
    """The verdict on a typical call, or None where the arguments decide."""
    names = [name_in_words(name) for name in _parameter_names(tool.parameters)]
    takes_sql = "query" in names and re.search(r"sql|database", f"{tool.name} {tool.description}".lower())
    deciding = [name for name in names if _DECIDING.search(name) and not _NOT_CODE.search(name)]
    if takes_sql or deciding or tool.name in guard.policy.risk.shells:
        return None
    return guard.rehearse(RiskStep(tool=tool.name, description=tool.description, arguments={}))


def _parameter_names(schema: Any) -> Iterator[str]:
    """Yields the names of a schema's parameters, at any depth."""
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
        yield from map(str, properties)
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _parameter_names(inner)


def _is_amount(name: str, schema: Any) -> bool:
    is_number = isinstance(schema, dict) and schema.get("type") in ("number", "integer")
    return is_number and bool(_AMOUNT.search(name_in_words(name)))
