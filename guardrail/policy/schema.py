"""The form of a policy. `python -m guardrail.policy.schema` prints its JSON Schema."""

import json
import re
import shlex
from difflib import get_close_matches
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from guardrail._util.hashing import fingerprint
from guardrail.calls.effects import Effect
from guardrail.errors import StepError
from guardrail.questions import Question
from guardrail.redact.search import checked_field, checked_pattern
from guardrail.steps import STEP_TYPES
from guardrail.verdict import DirectCall

RiskAction = Literal["allow", "ask", "deny"]
Moment = Literal["request", "tool_call", "tool_result", "stop"]
Share = Annotated[float, Field(gt=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Scalar = bool | int | float | str
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.S)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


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

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.tests:
            raise ValueError("a condition needs a test, such as {lte: 100}")
        return self

    @cached_property
    def tests(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_none=True)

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
    tool: str | None = None
    """A tool's name; `*` is a wildcard."""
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
        if command is not None and (not shlex.split(command) or any(not token.strip(";&|") for token in tokens)):
            raise ValueError("a rule matches one simple command; write a rule for each part of a pipeline or list")
        words = list(dropwhile(_ASSIGNMENT.match, shlex.split(command or "-")))
        if not words or {">", ">>", "<"}.intersection(words[1:]):
            raise ValueError("redirections and lone assignments are parts of their own: write `> FILE` or `export A=1`")
        return command

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.command or self.tool or self.branch or self.where or self.task or self.context):
            raise ValueError("a rule needs `command` or `tool`")
        return self

    @cached_property
    def words(self) -> list[str]:
        """The command, without its assignments."""
        return list(dropwhile(_ASSIGNMENT.match, shlex.split(self.command or "")))

    @cached_property
    def assignments(self) -> list[tuple[str, str]]:
        found = takewhile(bool, map(_ASSIGNMENT.match, shlex.split(self.command or "")))
        return [(each[1], each[2]) for each in found if each]


class Rule(Section):
    allow: Match | None = None
    ask: Match | None = None
    deny: Match | None = None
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
    reason: str | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if self.asked and not self.allow:
            raise ValueError("`asked` belongs to allow rules")
        if sum(match is not None for match in (self.allow, self.ask, self.deny)) != 1:
            raise ValueError("a rule needs exactly one of `allow`, `ask` and `deny`")
        if not self.allow and (self.limit is not None or self.max_effect or self.repeats):
            raise ValueError("`limit`, `max_effect` and `repeats` belong to allow rules")
        if any(match and match.only is not None for match in (self.ask, self.deny, *self.except_)):
            raise ValueError("`only` belongs inside `allow`")
        return self

    @cached_property
    def action(self) -> RiskAction:
        return "allow" if self.allow else "ask" if self.ask else "deny"

    @cached_property
    def match(self) -> Match:
        match: Match = getattr(self, self.action)
        return match

    @cached_property
    def label(self) -> str:
        given = self.match.model_dump(by_alias=True, exclude_defaults=True)
        return f"{self.action}: {json.dumps(given, ensure_ascii=False)}"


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
    """Further shell tools, each with the argument that holds its command."""
    workspace: list[str] = []
    """Further folders that count as the project. A relative one starts at the project's root."""
    production: list[str] = []
    """Hosts, contexts and profiles to treat as production, besides those named so. `*` is a wildcard."""
    remember: bool = True
    """Whether a person's yes also covers calls like the one that they approved."""
    asked_for: list[Literal["publish", "system"]] = []
    """The effects that the user's own request clears. The coding-agent hook starts from both."""

    @cached_property
    def reads_requests(self) -> bool:
        return bool(self.asked_for) or any(rule.asked for rule in self.rules)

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


class PolicyTest(Section):
    """A command, a tool call or a custom gate's state, and the action that it must get."""

    command: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] = {}
    description: str | None = None
    task: str | None = None
    context: dict[str, Any] | None = None
    gate: str | None = None
    state: Any = None
    expect: Literal["allow", "ask", "deny", "call", "escalate"]

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if sum(subject is not None for subject in (self.command, self.tool, self.gate)) != 1:
            raise ValueError("a test needs exactly one of `command`, `tool` and `gate`")
        return self

    @property
    def step(self) -> dict[str, Any]:
        shell = {} if self.command is None else {"tool": "bash", "arguments": {"command": self.command}}
        return {"gate": "risk", **self.model_dump(exclude_none=True), **shell}


class Policy(Section):
    """A Guardrail policy. It extends the shipped default: rules are appended, and maps merge by key."""

    version: Annotated[Literal[1], BeforeValidator(lambda version: 1 if version == "1" else version)]
    mode: Literal["enforce", "observe"]
    audit: Probability
    """The share of decisions that is picked at random for review."""
    model: str | None = None
    """A folder of models, or `kind:source`, in place of the shipped one."""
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
