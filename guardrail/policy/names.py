"""Finds tools and arguments that rules name but the agent does not have. Such a rule never does its job."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from guardrail.policy.schema import USER, Risk, Rule, is_among
from guardrail.steps import Tool


def unknown_names(settings: Risk, tools: Sequence[Tool]) -> list[str]:
    """Returns one sentence for each unknown name."""
    problems = (f"The rule `{rule.label}` {each}" for rule in settings.rules for each in _problems(rule, tools))
    return list(dict.fromkeys(problems))


def _problems(rule: Rule, tools: Sequence[Tool]) -> Iterator[str]:
    for match in (rule.match, *rule.except_):
        sources = [source for each in match.sources.values() for source in each if source != USER]
        yield from _unknown_tools([*match.tools, *sources], tools)
        named = [tool for tool in tools if match.names(tool.name) and rule.match.names(tool.name)]
        yield from _unknown_arguments([*match.where, *(match.only or ())], named)
    for tool in (tool for tool in tools if rule.match.tool and rule.match.names(tool.name)):
        yield from _unknown_arguments(rule.arguments, [tool])  # every call needs these
    for after in rule.after:
        yield from _unknown_tools(after.tool, tools)
        yield from _unknown_arguments(after.same, [tool for tool in tools if is_among(tool.name, after.tool)])


def _unknown_tools(patterns: list[str], tools: Sequence[Tool]) -> Iterator[str]:
    names = [tool.name for tool in tools]
    for pattern in patterns:
        if not any(is_among(name, [pattern]) for name in names):
            yield f"names `{pattern}`, which is not among the tools.{_nearest(pattern, names)}"


def _unknown_arguments(names: list[str], tools: Sequence[Tool]) -> Iterator[str]:
    for name in names if tools else ():
        if not any(_may_have(tool.parameters, name) for tool in tools):
            whose = f"`{tools[0].name}`" if len(tools) == 1 else "any of its tools"
            known = [each for tool in tools for each in tool.properties]
            yield f"names `{name}`, which is not an argument of {whose}.{_nearest(name, known)}"


def _may_have(schema: Any, name: str) -> bool:
    """Whether a tool's schema may have this argument. A schema that lists no properties may have any."""
    if not (isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict)):
        return True
    first, _, rest = name.partition(".")
    return name in properties or (first in properties and _may_have(properties[first], rest))


def _nearest(name: str, known: list[str]) -> str:
    return "".join(f" Did you mean `{each}`?" for each in get_close_matches(name, known, 1))
