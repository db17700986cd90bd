"""The form of a policy. `python -m guardrail.policy.schema` prints its JSON Schema."""

import json
import re
import shlex
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from guardrail._util.hashing import fingerprint
from guardrail.calls.effects import Effect
from guardrail.errors import StepError
from guardrail.policy.patterns import split_command
from guardrail.questions import Question
from guardrail.redact import Redactor
from guardrail.redact.search import checked_field, checked_pattern
from guardrail.steps import STEP_TYPES
from guardrail.verdict import DirectCall, Verdict

RiskAction = Literal["allow", "ask", "deny"]
Moment = Literal["request", "tool_call", "tool_result", "stop"]
Share = Annotated[float, Field(gt=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Scalar = bool | int | float | str
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.S)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST_DURATION = 3650 * 86_400
_SETTING_THE_SCENE = ("user", "agent", "wait", "conversation", "task", "context", "name", "steps")

USER = "user"  # in `from`, the user's messages
CONTEXT = "context."  # in `per`, starts the name of one of the host's values


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_seconds(duration: Any) -> float:
    found = _DURATION.fullmatch(str(duration))
    if not (found and 1 <= (seconds := float(found[1]) * _UNIT_SECONDS[found[2]]) <= _LONGEST_DURATION):
        raise ValueError(f"`{duration}` is not a duration from 1s to 3650d. Write one such as 30s, 15m, 24h, 7d or 4w")
    return seconds


def is_among(tool: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


Duration = Annotated[
    float, BeforeValidator(_as_seconds, json_schema_input_type=str), PlainSerializer(lambda seconds: f"{seconds}s")
]
Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
SomeNames = Annotated[list[Text], Field(min_length=1)]
OneOrMoreNames = Annotated[SomeNames, BeforeValidator(_as_list, json_schema_input_type=str | list[str])]


def _yes_no_as_true_false(mapping: Any) -> Any:
    if not isinstance(mapping, dict):
        return mapping
    return {{"yes": "true", "no": "false"}.get(key, key): value for key, value in mapping.items()}


class Section(BaseModel):
    # Only the printed schema needs the fields' descriptions, and reading them is slow.
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=__name__ == "__main__", defer_build=True
    )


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
        """Those that need no memory."""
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
        return _as_list(self.tool) if self.tool else []

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """Each argument's `from`."""
        return {name: test.from_ for name, test in self.where.items() if test.from_}

    def names(self, tool: str) -> bool:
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
    except_: Annotated[list[Match], BeforeValidator(_as_list, json_schema_input_type=Match | list[Match])] = Field(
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
    after: Annotated[list[After], BeforeValidator(_as_list, json_schema_input_type=After | list[After])] = []
    """Calls that must all have come first."""
    budget: Annotated[list[Budget], BeforeValidator(_as_list, json_schema_input_type=Budget | list[Budget])] = []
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
        """Those that its `after` and `budget` name."""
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


class GateSettings(Section):
    model: str | None = None
    """This gate's model, in place of the policy's."""


class Risk(GateSettings):
    max_miss: Share
    """The share of risky calls that may be allowed. `destroy` calls get half of it."""
    threshold: Annotated[float, Field(ge=0.5, le=1)] | None = None
    """The probability above which the model allows. Overrides `max_miss`."""
    actions: dict[Effect, RiskAction]
    rules: list[Rule] = []
    shells: dict[str, str] = {}
    """Further shell tools, each with the argument that holds its command. `powershell:` or `cmd:` may precede it."""
    workspace: list[str] = []
    """Further folders that count as the project. A relative one starts at the project's root."""
    production: list[str] = []
    """Hosts, contexts and profiles to treat as production, besides those named so. `*` is a wildcard."""
    remember: bool = True
    """Whether a person's yes also covers calls like the one that they approved."""
    asked_for: list[Literal["publish", "system"]] = []
    """The effects that the user's own request clears. The coding-agent hook starts from both."""
    results_expire: Duration = Field("24h", validate_default=True)
    """How long `after` and `from` remember a result or a message."""

    @cached_property
    def reads_requests(self) -> bool:
        return bool(self.asked_for) or any(rule.asked for rule in self.rules)

    @cached_property
    def sources(self) -> list[str]:
        """All that any `from` names."""
        matches = [match for rule in self.rules for match in (rule.match, *rule.except_)]
        return sorted({source for match in matches for sources in match.sources.values() for source in sources})

    @cached_property
    def context_names(self) -> list[str]:
        """The host's values that any rule names."""
        matches = [match for rule in self.rules for match in (rule.match, *rule.except_)]
        tests = [test for each in matches for test in (*each.where.values(), *each.context.values(), each.task) if test]
        tests += [test for rule in self.rules for after in rule.after for test in after.returned.values()]
        per = [name for rule in self.rules for budget in rule.budget for name in budget.per]
        return [
            *(name for match in matches for name in match.context),
            *(test.eq_context for test in tests if test.eq_context),
            *(name.removeprefix(CONTEXT) for name in per if name.startswith(CONTEXT)),
        ]

    @cached_property
    def has_memory(self) -> bool:
        """Whether any rule has `after`, `from` or `budget`."""
        return bool(self.sources) or any(rule.after or rule.budget for rule in self.rules)

    @cached_property
    def reads_task(self) -> bool:
        """Whether any rule has an `in_task` test."""
        matches = [match for rule in self.rules for match in (rule.match, *rule.except_)]
        tests = [test for match in matches for test in (*match.where.values(), *match.context.values(), match.branch)]
        return any(test and test.in_task is not None for test in tests)


class LoopGate(GateSettings):
    enabled: bool = True
    escalate: bool = False
    """Whether unsure cases go to the judge."""


class Route(LoopGate):
    max_miss: Share | None = None
    """The share of requests whose right tool may be hidden. Left out, the offer is the cheapest in tokens."""
    always: list[str] = []
    """Tools that are never hidden."""
    offer_all_up_to: Annotated[int, Field(ge=0)]
    """With this many tools or fewer, none is hidden."""

    def narrows(self, tools: int) -> bool:
        return self.enabled and tools > self.offer_all_up_to


class Result(LoopGate):
    max_error: Share
    max_repeats: Annotated[int, Field(ge=1)]
    """How often an identical call may fail before it is refused."""


class Done(LoopGate):
    max_error: Share
    """The share of good stops that may be sent back."""


class CustomGate(GateSettings):
    when: Moment | None = None
    """Left out, the gate runs only when called by name."""
    question: Question
    max_error: Share = 0.05
    threshold: Probability | None = None
    """The probability from which it acts before there are labels."""
    actions: dict[str, Literal["allow", "ask", "deny", "escalate"] | DirectCall] = {}
    message: Text | None = None
    """For the user, in place of the policy's."""

    @model_validator(mode="before")
    @classmethod
    def _read_yes_and_no(cls, gate: Any) -> Any:
        question = gate.get("question") if isinstance(gate, dict) else None
        if not isinstance(question, dict) or question.get("type") != "noul":
            return gate
        question = {**question, "criteria": _yes_no_as_true_false(question.get("criteria"))}
        return {**gate, "question": question, "actions": _yes_no_as_true_false(gate.get("actions", {}))}

    @model_validator(mode="after")
    def _actions_name_answers(self) -> Self:
        for answer in self.actions:
            if answer not in self.question.answers:
                [nearest] = get_close_matches(answer, self.question.answers, 1, 0)
                raise ValueError(f"`actions` names `{answer}`, which is not an answer. Did you mean `{nearest}`?")
        return self


class Deadline(Section):
    timeout: Seconds


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[^!-~]", url):
        raise ValueError("expected an address in ASCII without spaces, such as https://example.com/asks")
    if parts.username is not None:
        raise ValueError("a webhook's address cannot hold a user or password")
    return url


class Approver(Deadline):
    expires: Annotated[float, Field(gt=0, le=31_536_000)]
    """The seconds for which an ask that pauses its host can be answered."""
    webhook: Annotated[str, AfterValidator(_checked_url)] | None = None
    """An http or https address that is told of each ask in the inbox, and of its answer."""


class Judge(Deadline):
    model: str | None = None
    """A decision model as the judge, unless the guard is given one."""
    threshold: Probability = 0.9
    """The probability from which such a judge's answer counts."""


class Redaction(Section):
    fields: list[Annotated[str, AfterValidator(checked_field)]] = []
    """Names of arguments, keys, variables, flags, headers and URL parameters whose values are removed."""
    patterns: list[Annotated[str, AfterValidator(checked_pattern)]] = []
    """Regular expressions, in RE2's syntax, whose matches are removed."""

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor(self.fields, self.patterns)


class Log(Section):
    url: Annotated[str, Field(pattern=r"^postgres(ql)?(\+psycopg)?://")] | None = None
    """A PostgreSQL database to use in place of the local file."""
    keep_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    """Older decisions are deleted. Left out, they are kept for good."""
    redact: Redaction = Redaction()
    required: bool = False
    """Whether even harmless calls are refused when they cannot be logged."""


class Copies(Section):
    keep_days: Annotated[float, Field(gt=0, le=36_500)] = 7
    """Older copies are deleted."""
    max_mb: Annotated[float, Field(gt=0, le=1_000_000)] = 500
    """The room for all copies together. The oldest make way, and a call that needs more asks."""


class Move(Section):
    """A step of a test: a message from the user, a wait, or a command, tool call or own gate's state to decide."""

    user: str | None = None
    """A message from the user."""
    agent: str | None = None
    """The agent's reply, to which the next message may say yes."""
    wait: Duration | None = None
    conversation: str | None = None
    """Goes on in the conversation of this name."""
    command: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] = {}
    description: str | None = None
    task: str | None = None
    context: dict[str, Any] | None = None
    """The host's values, from here on."""
    gate: str | None = None
    state: Any = None
    expect: Literal["allow", "ask", "deny", "call", "escalate"] | None = None
    """Left out of a step, it is `allow`."""
    approve: bool | None = None
    """A person's answer to the ask."""
    result: Any = None
    """What the call returns if it runs."""
    failed: bool | None = None
    """Whether the host reports that the call failed. Left out, the result gate reads the result."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if self.subjects > 1 or (not self.subjects and self.model_fields_set - set(_SETTING_THE_SCENE)):
            raise ValueError("a test needs exactly one of `command`, `tool` and `gate`")
        return self

    @property
    def subjects(self) -> int:
        return sum(subject is not None for subject in (self.command, self.tool, self.gate))

    @property
    def step(self) -> dict[str, Any]:
        given = self.model_dump(include={"tool", "arguments", "description", "gate", "state"}, exclude_none=True)
        shell = {} if self.command is None else {"tool": "bash", "arguments": {"command": self.command}}
        return {"gate": "risk", **given, **shell}


class PolicyTest(Move):
    """One step and the action that it must get, or a list of `steps`. Each test starts with an empty memory."""

    name: str | None = None
    steps: list[Move] = []

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not (self.expect if self.subjects else any(step.subjects for step in self.steps)):
            raise ValueError("a test needs `expect` and one of `command`, `tool` and `gate`, or `steps` with one")
        return self


class Policy(Section):
    """A Guardrail policy. It extends the shipped default: rules are appended, and maps merge by key."""

    version: Annotated[Literal[1], BeforeValidator(lambda version: 1 if version == "1" else version)]
    mode: Literal["enforce", "observe"]
    audit: Probability
    """The share of decisions that is picked at random for review."""
    model: str | None = None
    """A folder of models, or `kind:source`, in place of the shipped one."""
    message: Text = "Sorry, I can't help with that here."
    """What the user is shown when a refusal ends a run."""
    risk: Risk
    route: Route
    result: Result
    done: Done
    gates: dict[str, CustomGate] = {}
    judge: Judge
    approver: Approver
    log: Log = Log()
    copies: Copies = Copies()
    tests: list[PolicyTest] = []

    @field_validator("gates")
    @classmethod
    def _own_names(cls, gates: dict[str, CustomGate]) -> dict[str, CustomGate]:
        if taken := set(gates) & set(STEP_TYPES):
            raise ValueError(f"`{taken.pop()}` is the name of a built-in gate")
        return gates

    @property
    def gate_names(self) -> list[str]:
        return [*STEP_TYPES, *self.gates]

    @property
    def only_own_gate(self) -> str | None:
        """The gate of rows that name none."""
        return next(iter(self.gates)) if len(self.gates) == 1 else None

    def check_gate(self, name: str) -> None:
        if name not in STEP_TYPES and name not in self.gates:
            [nearest] = get_close_matches(name[:200], self.gate_names, 1, 0)
            raise StepError(f"The policy has no gate `{name[:200]}`. Did you mean `{nearest}`?")

    def message_for(self, verdict: Verdict) -> str:
        """What the user is shown if the verdict ends a run: its rule's message, its gate's, or the policy's."""
        return verdict.message or (verdict.gate in self.gates and self.gates[verdict.gate].message) or self.message

    def settings_of(self, gate: str) -> GateSettings:
        """A gate need not have a section."""
        section = getattr(self, gate, None) if gate in STEP_TYPES else self.gates.get(gate)
        return section if isinstance(section, GateSettings) else GateSettings()

    def model_for(self, gate: str) -> str | None:
        return self.settings_of(gate).model or self.model

    def question_key(self, gate: str) -> str | None:
        """Labels and training hold for one wording of a policy's own question."""
        return self.gates[gate].question.key if gate in self.gates else None

    @cached_property
    def identity(self) -> str:
        return fingerprint(self.model_dump(mode="json", exclude={"tests": True, "log": {"url"}}))


def _json_schema() -> str:
    """The schema of a user's file, which need not repeat what the default sets."""
    schema = Policy.model_json_schema()
    for section in (
        schema,
        *(schema["$defs"][name] for name in ("Risk", "Route", "Result", "Done", "Approver", "Judge")),
    ):
        del section["required"]
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    print(_json_schema(), end="")
