"""Logged calls under the policies that decide them today, and the rules that would allow them.

`guardrail allow` and the review page both find their rules here, and the file in which those belong.
"""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from guardrail._util.text import printable, shorten
from guardrail.calls.facts import Facts
from guardrail.errors import GuardrailError
from guardrail.gates.selection import Models
from guardrail.guard import Guard
from guardrail.learning.call_rules import NoRule, rule_for
from guardrail.learning.labelled import recorded_facts
from guardrail.policy.hooks import hooks
from guardrail.policy.load import LOCAL_FILE, Layer, find_policy, load_layers
from guardrail.policy.rules import applies
from guardrail.policy.schema import Policy, Rule
from guardrail.policy.writing import Edit, read_or_new
from guardrail.steps import RiskStep, parse_step
from guardrail.storage.log import Row
from guardrail.verdict import Verdict

_load = lru_cache(8)(lambda layer: load_layers([layer]))


@dataclass(frozen=True)
class Place:
    """An agent in a folder, with the guard that decides its calls."""

    guard: Guard
    own: Layer  # the user's policy, in which a new rule belongs
    is_shared: bool  # whether that policy serves all projects, so that a rule has to name its folder

    def guard_with(self, rules: list[Rule]) -> Guard:
        policy = self.guard.policy
        risk = policy.risk.model_copy(update={"rules": [*policy.risk.rules, *rules]})
        return _guard_like(self.guard, policy.model_copy(update={"risk": risk}), self.guard.models, self.own)


@dataclass(frozen=True)
class LoggedCall:
    step: RiskStep
    facts: Facts
    place: Place

    def verdict(self) -> Verdict:
        return self.place.guard.rehearse(self.step, self.facts)

    def rules_to_allow(self, verdict: Verdict) -> list[Rule]:
        """One for each stopped part. Raises GuardrailError, with the reason, if a part can have none."""
        if verdict.action == "deny":
            raise GuardrailError(
                f"The policy denies this call, and only you can change that: {printable(verdict.reason)}"
            )
        rules: list[Rule] = []
        # Assignments come last, since a command's rule may cover its own.
        for finding in sorted(verdict.findings, key=lambda finding: finding.part.kind == "assignment"):
            if finding.ruling.action == "allow":
                continue
            try:
                rule = rule_for(finding, self.step, self.facts, general=True, local=self.place.is_shared)
            except NoRule as error:
                part = shorten(str(finding.part), 100)
                raise GuardrailError(printable(f"There is no safe rule for `{part}`, because {error}")) from None
            if not any(applies(earlier, self.step, finding.part, self.facts) for earlier in rules):
                rules.append(rule)
        return rules

    def edit_to_allow(self, rules: list[Rule]) -> Edit:
        """Raises GuardrailError if the rules would not be enough, or cannot be written."""
        if (after := self.place.guard_with(rules).rehearse(self.step, self.facts)).action != "allow":
            raise GuardrailError(
                f"No rule is written, because the call would still be stopped: {printable(after.reason)}"
            )
        return Edit.adding(rules, self.place.own)


class Places:
    """Finds the guard that would decide a logged call today.

    Those guards share the models and audits of `like`. `policy`, if the user has named one, is used for every call.
    """

    def __init__(self, like: Guard, policy: str | os.PathLike[str] | None) -> None:
        self._like, self._given = like, policy
        self._models = {like.policy.model_for("risk"): like.models}
        self._known: dict[tuple[Layer, str, bool], Place] = {}

    def call(self, row: Row) -> LoggedCall:
        """`row` is in the form of an export. Raises StepError if `log.redact` has taken a field that a call needs."""
        step = parse_step(row)
        facts = recorded_facts(step, row)
        assert isinstance(step, RiskStep) and facts is not None
        return LoggedCall(step, facts, self._place(step.agent, Path(facts.project or facts.cwd), Path(facts.cwd)))

    def _place(self, agent: str | None, project: Path, cwd: Path) -> Place:
        hook, hooks_policy = _hook_of(agent, project)
        named = self._given or hooks_policy or os.environ.get("GUARDRAIL_POLICY")
        own = read_or_new(find_policy(named or LOCAL_FILE))
        policy = hook.with_checkouts(own, project, cwd) if hook else _load(own)
        if (model := policy.model_for("risk")) not in self._models:
            self._models[model] = self._like.models.under(policy)
        if (key := (own, policy.identity, hook is not None)) not in self._known:
            self._known[key] = Place(_guard_like(self._like, policy, self._models[model], own), own, hook is not None)
        return self._known[key]


def _hook_of(agent: str | None, project: Path) -> tuple[ModuleType | None, str | None]:
    known = ((hook, hook.own_policy(agent, project)) for hook in hooks())
    return next((pair for pair in known if pair[1]), (None, None))


def _guard_like(other: Guard, policy: Policy, models: Models, own: Layer) -> Guard:
    guard = Guard(policy, model=models, log=False, protect=[own.file])
    guard.floors, guard.redact = other.floors, other.redact  # a new redactor would be slow to start
    return guard
