"""Explains what is wrong with a policy, with the file and line of each problem."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from guardrail.policy.document import Document, Location
from guardrail.policy.schema import Policy


def explain(error: ValidationError, base: dict[str, Any], document: Document) -> str:
    """Returns a line for each problem that was found after merging the document over `base`."""
    problems: dict[Location, str] = {}
    for problem in error.errors():
        location, cause = _locate(problem["loc"], base, document.value), _cause(problem)
        if location not in problems or "Did you mean" in cause:  # a union fails once for each of its members
            problems[location] = f"{document.at(location)}: {_dotted(location)}: {cause}"
    return "\n".join(text for at, text in problems.items() if not any(o[: len(at)] == at != o for o in problems))


def _locate(path: Location, default: Any, own: Any) -> Location:
    """Turns a path in the merged policy into the matching path in the user's file."""
    location: list[str | int] = []
    for key in path:
        if isinstance(key, int) and isinstance(own, list):
            key -= len(default or ())
            own, default = own[key], None
        elif isinstance(own, dict) and key in own:
            own, default = own[key], default.get(key) if isinstance(default, dict) else None
        else:
            continue
        location.append(key)
    return tuple(location)


def _dotted(location: Location) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in location).lstrip(".") or "policy"


def _cause(problem: ErrorDetails) -> str:
    *parents, last = problem["loc"] or ("",)
    if problem["type"] == "extra_forbidden":
        return f"unknown key. {_suggest(str(last), _keys_at(Policy, parents))}"
    if problem["type"] == "literal_error" and not isinstance(problem["input"], dict | list):
        options = re.findall(r"\w+", problem["ctx"]["expected"].replace(" or ", " "))
        return f"`{problem['input']}` is not valid here. {_suggest(str(problem['input']), options)}"
    if problem["type"] == "missing":
        return f"`{last}` is missing"
    if problem["type"] == "model_type":
        return f"expected a map with keys such as {', '.join(_keys_at(Policy, list(problem['loc']))[:3])}"
    return problem["msg"].removeprefix("Value error, ")


def _suggest(name: str, valid: list[str]) -> str:
    nearest = "".join(f"Did you mean `{match}`? " for match in get_close_matches(name.lower(), valid, 1, 0))
    return f"{nearest}Valid: {', '.join(valid)}."


def _keys_at(section: type[BaseModel], path: list[str | int]) -> list[str]:
    """The keys of the section that a path leads to."""
    fields = {field.alias or name: field.annotation for name, field in section.model_fields.items()}
    for at, key in enumerate(path):
        if key in fields and (inner := next(_sections_in(fields[str(key)]), None)):
            return _keys_at(inner, path[at + 1 + (get_origin(fields[str(key)]) is dict) :])
    return list(fields)


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
