"""Steps: the one form in which hosts, files and the log describe a moment in an agent's loop."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from os import PathLike
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import (
    AliasChoices,
    AliasPath,
    AnyUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    ValidationError,
    field_validator,
)
from pydantic_core import to_jsonable_python

from guardrail._util.text import as_text, encodable
from guardrail.errors import StepError

_MAX_NESTING, _MAX_VALUES = 100, 1_000_000
_HOLDERS = (dict, list, tuple)
_JSON_TYPES = {dict, list, str, int, float, bool, type(None)}


def _as_name(value: Any) -> Any:
    """Paths and UUIDs as text that a database can store."""
    return encodable(str(value)) if isinstance(value, str | PathLike | UUID) else value


Name = Annotated[str, BeforeValidator(_as_name)]
Arguments = Annotated[dict[str, Any] | Json[dict[str, Any]], Field(union_mode="left_to_right")]


class Step(BaseModel):
    """One moment in an agent's loop, about which the gate named in `gate` decides.

    Steps with the same `conversation` share their history. Unknown fields are ignored.
    """

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    gate: str
    agent: Name | None = None
    conversation: Name | None = None
    call_id: Name | None = None

    @property
    def catalogue(self) -> "list[Tool] | None":
        """The tools that the step lists. The log stores each list once, however many steps repeat it."""
        return None

    def for_a_person(self) -> str:
        """Returns the step as a line of text, to show to the person who is asked about it."""
        return as_text(self.model_dump())


class RiskStep(Step):
    """A tool call that is about to run.

    `cwd` is the folder that it runs in, `task` is the user's latest message, and `context` holds the host's own values
    for rules to test.
    """

    gate: Literal["risk"] = "risk"
    tool: str = Field(min_length=1)
    arguments: Arguments
    description: str | None = None
    cwd: Name | None = None
    project: Name | None = None
    workspace: list[Name] | None = None  # further folders that count as the project
    task: str | None = None
    earlier_task: str | None = None  # where `task` is a plain yes, the user's message before it
    context: dict[str, Any] | None = None

    def for_a_person(self) -> str:
        return f"{self.tool} {as_text(self.arguments)}"


def _bare_or_nested(name: str, *others: str) -> AliasChoices:
    return AliasChoices(name, *others, AliasPath("function", name))


class Tool(BaseModel):
    """A tool's definition. It can be given in OpenAI's, Anthropic's or MCP's form."""

    name: str = Field(min_length=1, validation_alias=_bare_or_nested("name"))
    description: str | None = Field(None, validation_alias=_bare_or_nested("description"))
    parameters: dict[str, Any] | None = Field(
        None, validation_alias=_bare_or_nested("parameters", "inputSchema", "input_schema")
    )

    @property
    def properties(self) -> dict[str, Any]:
        """The schema of each parameter, by name."""
        properties = (self.parameters or {}).get("properties")
        return properties if isinstance(properties, dict) else {}


class RouteStep(Step):
    """A request, and the tools that might serve it."""

    gate: Literal["route"] = "route"
    request: str
    tools: list[Tool]
    history: list[str | dict[str, Any]] | None = None  # earlier turns, oldest first: text, or {role, content}
    in_use: list[str] | None = None  # tools that the agent has lately called

    @property
    def catalogue(self) -> list[Tool]:
        return self.tools

    @field_validator("tools")
    @classmethod
    def _names_differ(cls, tools: list[Tool]) -> list[Tool]:
        if repeated := [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]:
            raise ValueError(f"two tools are called {repeated[0]!r}")
        return tools


class ResultStep(Step):
    """A tool call that has returned."""

    gate: Literal["result"] = "result"
    tool: str
    arguments: Arguments = {}
    result: Any
    exit_code: int | None = None
    cwd: Name | None = None
    project: Name | None = None


class DoneStep(Step):
    """A message with which the agent is about to stop."""

    gate: Literal["done"] = "done"
    task: str
    message: str
    last_result: Any = None


class CustomStep(Step):
    """The text or JSON value that one of the policy's own gates is to answer its question about."""

    state: Any
    # The call or result that the state came from. It goes neither to the log nor to the judge.
    from_call: Annotated[RiskStep | ResultStep, Field(discriminator="gate")] | None = Field(None, exclude=True)


STEP_TYPES: dict[str, type[Step]] = {"risk": RiskStep, "route": RouteStep, "result": ResultStep, "done": DoneStep}


def parse_step(step: Step | Mapping[str, Any]) -> Step:
    """Returns the typed step for a JSON object. It raises `StepError` if the step is malformed."""
    if isinstance(step, Step):
        return _with_plain_arguments(step) if _has_objects(vars(step)) else step
    if not isinstance(step, Mapping):
        raise StepError(f"A step is a JSON object, not {type(step).__name__}.")
    gate = step.get("gate")
    if not isinstance(gate, str):
        raise StepError(f"A step needs `gate`: one of {', '.join(STEP_TYPES)}, or the name of a gate in the policy.")
    has_objects = _has_objects(step)
    try:
        parsed = STEP_TYPES.get(gate, CustomStep).model_validate(step)
    except ValidationError as error:
        raise StepError(f"Malformed {gate} step: {describe(error)}") from None
    return _with_plain_arguments(parsed) if has_objects else parsed


def _with_plain_arguments(step: Step) -> Step:
    if isinstance(step, RiskStep | ResultStep):
        return step.model_copy(update={"arguments": _plain(step.arguments)})
    return step


def _plain(value: Any) -> Any:
    """Paths, enums, models and the like as the JSON that gates and rules read."""
    match value:
        case Enum():
            return _plain(value.value)
        case PathLike() | bytes():
            return os.fsdecode(value)
        case Decimal():
            return float(value)
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [_plain(item) for item in value]
    if isinstance(value, BaseModel | UUID | date | AnyUrl) or is_dataclass(value):
        with suppress(ValueError):  # it holds itself
            return to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return value


def _has_objects(step: Mapping[str, Any]) -> bool:
    """Tells whether the step holds values that are not plain JSON, and raises StepError if it is too large.

    It counts level by level, so it also stops at a value that contains itself, or one value many times over.
    """
    level, count, has_objects = list(step.values()), len(step), False
    for _ in range(_MAX_NESTING - 1):
        types = set(map(type, level))
        has_objects = has_objects or not types <= _JSON_TYPES
        if not (holding := {kind for kind in types if issubclass(kind, _HOLDERS)}):
            return has_objects
        holders = [value for value in level if type(value) in holding]
        if (count := count + sum(map(len, holders))) > _MAX_VALUES:
            raise StepError(f"A step may hold {_MAX_VALUES:,} values at most, and none may hold itself.")
        level = []
        for value in holders:
            level += value.values() if isinstance(value, dict) else value
    raise StepError(f"A step may be nested {_MAX_NESTING} deep at most, and no value may hold itself.")


def describe(error: ValidationError) -> str:
    """The first problem with each field, without the values, which may be secret."""
    problems: dict[str, str] = {}
    for problem in error.errors():
        where = ".".join(str(name) for name in problem["loc"] if "[" not in str(name))
        problems.setdefault(where, problem["msg"].removeprefix("Value error, "))
    return "; ".join(f"`{where}`: {message}" if where else message for where, message in problems.items())
