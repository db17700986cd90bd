"""Drafting rules for calls and for tool definitions, and finding the tools that could never run."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from glob import escape
from typing import TYPE_CHECKING, Any

from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.policy.rules import applies
from guardrail.policy.schema import Match, Rule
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
        pattern = _yaml(escape(tool.name))
        lines.append(f"- {verdict.action}: {{tool: {pattern}}}  # {reading}")
        schemas = tool.properties.items()
        numbers = [
            key for key, schema in schemas if isinstance(schema, dict) and schema.get("type") in ("number", "integer")
        ]
        if verdict.action != "allow" and numbers:
            lines.append(f"  # or: allow: {{tool: {pattern}, where: {{{json.dumps(numbers[0])}: {{lte: 100}}}}}}")
    return lines


def narrowest_rule(part: Part, step: RiskStep, facts: Facts) -> Rule | None:
    """The narrowest `command` rule that allows a part. There is none for a part that is not known until it runs."""
    for words in (part.words, *reversed(part.scene.outer)):
        with suppress(ValueError):  # not a command that a policy accepts
            rule = Rule(allow=Match(command=shlex.join(word.text for word in words)))
            if applies(rule, step, part, facts):
                return rule
    return None


def rule_line(rule: Rule) -> str:
    """What a rule matches, as an item of `risk.rules`."""
    return f"- {rule.action}: {_yaml(rule.match.model_dump(by_alias=True, exclude_defaults=True))}"


def _yaml(value: Any) -> str:
    """On one line. JSON's own escapes will not do: YAML does not join surrogate pairs."""
    if isinstance(value, dict):
        pairs = (f"{key if key.isidentifier() else _yaml(key)}: {_yaml(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False))
