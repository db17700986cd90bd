"""The settings of the built-in gates and of a policy's own."""

from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from guardrail.calls.effects import Effect
from guardrail.policy.schema.fields import Duration, Probability, Section, Share, Text
from guardrail.policy.schema.rules import CONTEXT, Match, RiskAction, Rule
from guardrail.questions import Question
from guardrail.verdict import DirectCall

Moment = Literal["request", "tool_call", "tool_result", "stop"]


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
    def matches(self) -> list[Match]:
        """What every rule matches, and all of their exceptions."""
        return [match for rule in self.rules for match in (rule.match, *rule.except_)]

    @cached_property
    def reads_requests(self) -> bool:
        """Whether the user's own request can clear any call."""
        return bool(self.asked_for) or any(rule.asked for rule in self.rules)

    @cached_property
    def sources(self) -> list[str]:
        """Every source that a `from` names."""
        return sorted({source for match in self.matches for sources in match.sources.values() for source in sources})

    @cached_property
    def context_names(self) -> list[str]:
        """The host's values that any rule names."""
        tests = [
            test for each in self.matches for test in (*each.where.values(), *each.context.values(), each.task) if test
        ]
        tests += [test for rule in self.rules for after in rule.after for test in after.returned.values()]
        per = [name for rule in self.rules for budget in rule.budget for name in budget.per]
        return [
            *(name for match in self.matches for name in match.context),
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
        tests = [
            test for match in self.matches for test in (*match.where.values(), *match.context.values(), match.branch)
        ]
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


def _yes_no_as_true_false(mapping: Any) -> Any:
    if not isinstance(mapping, dict):
        return mapping
    return {{"yes": "true", "no": "false"}.get(key, key): value for key, value in mapping.items()}
