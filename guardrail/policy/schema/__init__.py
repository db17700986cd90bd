"""The form of a policy. `python -m guardrail.policy.schema` prints its JSON Schema."""

import re
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from guardrail._util.hashing import fingerprint
from guardrail.errors import StepError
from guardrail.policy.schema.fields import Probability, Seconds, Section, Text
from guardrail.policy.schema.gates import CustomGate, Done, GateSettings, LoopGate, Moment, Result, Risk, Route
from guardrail.policy.schema.rules import CONTEXT, USER, After, Budget, Condition, Match, RiskAction, Rule, is_among
from guardrail.policy.schema.tests import Move, PolicyTest
from guardrail.redact import Redactor
from guardrail.redact.search import checked_field, checked_pattern
from guardrail.steps import STEP_TYPES
from guardrail.verdict import Verdict

__all__ = [
    "CONTEXT",
    "USER",
    "After",
    "Budget",
    "Condition",
    "Copies",
    "CustomGate",
    "LoopGate",
    "Match",
    "Moment",
    "Move",
    "Policy",
    "PolicyTest",
    "Risk",
    "RiskAction",
    "Rule",
    "is_among",
]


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
        """The name of the policy's own gate, if it has just one. Labelled rows that name no gate belong to it."""
        return next(iter(self.gates)) if len(self.gates) == 1 else None

    def check_gate(self, name: str) -> None:
        if name not in STEP_TYPES and name not in self.gates:
            [nearest] = get_close_matches(name[:200], self.gate_names, 1, 0)
            raise StepError(f"The policy has no gate `{name[:200]}`. Did you mean `{nearest}`?")

    def message_for(self, verdict: Verdict) -> str:
        """What the user is shown if the verdict ends a run: its rule's message, its gate's, or the policy's."""
        return verdict.message or (verdict.gate in self.gates and self.gates[verdict.gate].message) or self.message

    def settings_of(self, gate: str) -> GateSettings:
        """The gate's settings, which are empty if the policy has no section for it."""
        section = getattr(self, gate, None) if gate in STEP_TYPES else self.gates.get(gate)
        return section if isinstance(section, GateSettings) else GateSettings()

    def model_for(self, gate: str) -> str | None:
        return self.settings_of(gate).model or self.model

    def question_key(self, gate: str) -> str | None:
        """A hash of an own gate's question, else None. Labels and training hold for one wording only."""
        return self.gates[gate].question.key if gate in self.gates else None

    @cached_property
    def identity(self) -> str:
        return fingerprint(self.model_dump(mode="json", exclude={"tests": True, "log": {"url"}}))
