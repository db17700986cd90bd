"""The form of a rule in `risk.rules`."""

import json
import re
import shlex
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from guardrail._util.hashing import fingerprint
from guardrail.calls.effects import Effect
from guardrail.policy.patterns import split_command
from guardrail.policy.schema.fields import (
    Duration,
    Names,
    Number,
    OneOrMoreNames,
    Scalar,
    Section,
    SomeNames,
    Text,
    as_list,
)

RiskAction = Literal["allow", "ask", "deny"]
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.S)

USER = "user"  # in `from`, the user's messages
CONTEXT = "context."  # in `per`, starts the name of one of the host's values


def is_among(tool: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


class Condition(Section):
    """Tests on one value. All must hold."""

    eq: Scalar | None = None
    ne: Scalar | None = None
    lt: Number | None = None
    lte: Number | None = None
    gt: Number | None = None
    gte: Number | None = None
    in_: list[Scalar] | None = Field(None, alias="in")
    not_in: list[Scalar] | None = None
    matches: str | None = None
    """A pattern for the whole text, with `*` as a wildcard."""
    contains: str | None = None
    """Text that it holds, in any case."""
    in_task: bool | None = None
    """Whether the user's message names the value, and does not forbid it."""
    eq_context: str | None = None
    """The name of a value in the step's `context` that it must equal."""
    from_: OneOrMoreNames | None = Field(None, alias="from")
    """Where in this conversation it must appear whole: `user` for the user's messages, or a tool for its results."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.tests or self.from_):
            raise ValueError("a condition needs a test, such as {lte: 100}")
        return self

    @cached_property
    def tests(self) -> dict[str, Any]:
        """The tests that need no memory of the conversation, which are all but `from`."""
        return self.model_dump(by_alias=True, exclude_none=True, exclude={"from_"})

    @cached_property
    def is_only_a_ceiling(self) -> bool:
        """Whether it bounds a number from above, and says nothing of negative ones."""
        has_ceiling = (self.lt or 0) > 0 or (self.lte is not None and self.lte >= 0)
        return has_ceiling and self.tests.keys().isdisjoint(("gt", "gte", "eq", "in", "eq_context"))


def _as_condition(value: Any) -> Any:
    return value if isinstance(value, dict) else {"in" if isinstance(value, list) else "eq": value}


Test = Annotated[Condition, BeforeValidator(_as_condition, json_schema_input_type=Condition | Scalar | list[Scalar])]


class Match(Section):
    """Which calls a rule is about. All that is given must hold."""

    command: str | None = None
    """One simple command, after any `NAME=value` that it runs under. `*` is a wildcard within a word, `<text>` any
    one text, `<number>` any digits, and a final `...` any further arguments."""
    branch: Test | None = None
    """A condition on the branches that a `git push` would update, whether or not it names them."""
    folder: str | None = None
    """The folder in or under which the command runs. A relative one starts at the project's root."""
    tool: str | SomeNames | None = None
    """A tool's name, or a list of them; `*` is a wildcard."""
    where: dict[str, Test] = {}
    """Conditions on the arguments, by name. Dots reach into objects."""
    task: Test | None = None
    """A condition on the user's message."""
    context: dict[str, Test] = {}
    """Conditions on the host's own values."""
    only: list[str] | None = None
    """The arguments that an allowed call may have. One with any other asks."""

    @field_validator("command")
    @classmethod
    def _is_one_command(cls, command: str | None) -> str | None:
        tokens = shlex.shlex(command or "", punctuation_chars=";&|")
        if command is not None and (not split_command(command) or any(not token.strip(";&|") for token in tokens)):
            raise ValueError("a rule matches one simple command; write a rule for each part of a pipeline or list")
        words = list(dropwhile(_ASSIGNMENT.match, split_command(command or "-")))
        if not words or {">", ">>", "<"}.intersection(words[1:]):
            raise ValueError("redirections and lone assignments are parts of their own: write `> FILE` or `export A=1`")
        return command

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.command or self.tool or self.branch or self.where or self.task or self.context):
            raise ValueError("a rule needs `command` or `tool`")
        if any(test and test.from_ for test in (self.branch, self.task, *self.context.values())):
            raise ValueError("`from` tests an argument, so it belongs under `where`")
        return self

    @cached_property
    def tools(self) -> list[str]:
        return as_list(self.tool) if self.tool else []

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """The sources that `from` names, by argument."""
        return {name: test.from_ for name, test in self.where.items() if test.from_}

    def names(self, tool: str) -> bool:
        """Whether it is about calls to this tool."""
        return not self.tool or is_among(tool, self.tools)

    @cached_property
    def words(self) -> list[str]:
        """The command, without its assignments."""
        return list(dropwhile(_ASSIGNMENT.match, split_command(self.command or "")))

    @cached_property
    def assignments(self) -> list[tuple[str, str]]:
        found = takewhile(bool, map(_ASSIGNMENT.match, split_command(self.command or "")))
        return [(each[1], each[2]) for each in found if each]


class After(Section):
    """A call that must have run earlier in the conversation. Of several, the latest counts."""

    tool: OneOrMoreNames
    """Its tool, or a list of which any will do."""
    same: Names = []
    """Arguments in which the two calls must agree."""
    returned: dict[str, Test] = {}
    """Conditions on its result, by name. Dots reach into objects."""
    within: Duration | None = None
    """How long it counts, in place of `risk.results_expire`."""

    @field_validator("returned")
    @classmethod
    def _tests_the_result(cls, returned: dict[str, Condition]) -> dict[str, Condition]:
        if any(test.from_ or test.in_task is not None for test in returned.values()):
            raise ValueError("`from` and `in_task` test arguments, not results")
        return returned

    @cached_property
    def key(self) -> str:
        return fingerprint(self.model_dump(exclude_defaults=True))


class Budget(Section):
    """A total across conversations and machines. Past it, calls ask."""

    max: Annotated[float, Field(ge=0, le=1e12)]
    sum: Text | None = None
    """The argument to add up. Left out, calls are counted."""
    per: Names = []
    """Arguments, or `context.NAME`. Each of their values has a total of its own."""
    window: Duration | None = None
    """How long a call counts, such as 24h. Left out, it counts for good."""
    name: Text | None = None
    """Rules whose budgets have the same name, `per` and `window` share a total, which also outlasts edits to them."""

    @field_validator("per")
    @classmethod
    def _names_values(cls, per: list[str]) -> list[str]:
        if wrong := [name for name in per if name == "context" or "" in name.split(".")]:
            raise ValueError(f"`{wrong[0]}` names nothing. Write an argument's name, or context.NAME")
        return per

    @cached_property
    def arguments(self) -> list[str]:
        return [*filter(None, [self.sum]), *(name for name in self.per if not name.startswith(CONTEXT))]


class Rule(Section):
    allow: Match | None = None
    ask: Match | None = None
    deny: Match | None = None
    require: Match | None = None
    """A call to its tool or command that fails the rest of the rule is denied. It allows nothing."""
    except_: Annotated[list[Match], BeforeValidator(as_list, json_schema_input_type=Match | list[Match])] = Field(
        [], alias="except"
    )
    """Calls that the rule leaves alone."""
    limit: Annotated[int, Field(ge=0)] | None = None
    """How many calls it allows per conversation. Later ones ask."""
    max_effect: Effect | None = None
    """The most severe effect that it allows."""
    repeats: bool = False
    """Whether it allows an identical repeat of a `publish` call."""
    asked: bool = False
    """Whether it allows only a call that the user has asked for. Any other asks."""
    unless_denied: bool = False
    """Whether an ask rule leaves alone a call whose effect `actions` denies. Those of an untrusted file always do."""
    after: Annotated[list[After], BeforeValidator(as_list, json_schema_input_type=After | list[After])] = []
    """Calls that must all have come first."""
    budget: Annotated[list[Budget], BeforeValidator(as_list, json_schema_input_type=Budget | list[Budget])] = []
    reason: str | None = None
    """For the agent and the approver."""
    message: Text | None = None
    """For the user, in place of the policy's."""

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if self.asked and not self.allow:
            raise ValueError("`asked` belongs to allow rules")
        if sum(match is not None for match in (self.allow, self.ask, self.deny, self.require)) != 1:
            raise ValueError("a rule needs exactly one of `allow`, `ask`, `deny` and `require`")
        if not self.allow and (self.limit is not None or self.max_effect or self.repeats or self.budget):
            raise ValueError("`limit`, `budget`, `max_effect` and `repeats` belong to allow rules")
        if any(match and match.only is not None for match in (self.ask, self.deny, *self.except_)):
            raise ValueError("`only` belongs inside `allow` or `require`")
        if self.after and not (self.allow or self.require):
            raise ValueError("`after` belongs to allow and require rules")
        if (match := self.require) and not (match.model_fields_set - {"tool", "command", "folder"} or self.after):
            raise ValueError("`require` needs something to require, such as `where` or `after`")
        return self

    @model_validator(mode="after")
    def _names_allowed_arguments(self) -> Self:
        for name in self.arguments:
            if (only := self.match.only) is not None and name not in only and name.partition(".")[0] not in only:
                raise ValueError(f"`{name}` is not among the arguments in `only`: {', '.join(only)}")
        return self

    @cached_property
    def arguments(self) -> list[str]:
        """The arguments that its `after` and `budget` name."""
        named = [*(each.same for each in self.after), *(each.arguments for each in self.budget)]
        return [name for names in named for name in names]

    @cached_property
    def kind(self) -> str:
        return "require" if self.require else self.action

    @cached_property
    def action(self) -> RiskAction:
        return "allow" if self.allow else "ask" if self.ask else "deny"

    @cached_property
    def match(self) -> Match:
        match: Match = getattr(self, self.kind)
        return match

    @cached_property
    def label(self) -> str:
        given = self.match.model_dump(by_alias=True, exclude_defaults=True)
        return f"{self.kind}: {json.dumps(given, ensure_ascii=False)}"
