"""Deciding one part of a call: by rules, then by facts, then by the model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from guardrail.calls.changes import changes_of
from guardrail.calls.effects import EFFECTS, MEANINGS
from guardrail.calls.facts import Facts
from guardrail.calls.losses import places_of
from guardrail.calls.parts import Part, words_of
from guardrail.calls.protection import Protection
from guardrail.errors import ModelError
from guardrail.gates.risk.scoring import Estimate
from guardrail.policy.rules import applies
from guardrail.policy.schema import Risk, RiskAction, Rule
from guardrail.steps import RiskStep

SEVERITY: dict[RiskAction, int] = {"allow": 0, "ask": 1, "deny": 2}
_CERTAIN_LOSS = Estimate(np.eye(len(EFFECTS))[EFFECTS.index("destroy")], threshold=0.5)


@dataclass(frozen=True, slots=True)
class Ruling:
    action: RiskAction
    decided_by: Literal["rule", "model", "fallback"]
    why: str  # completes "The part ..."
    rule: Rule | None = None  # the allow rule that decided
    for_judge: bool = False
    outranks_allow_rules: bool = False


@dataclass(frozen=True, slots=True)
class Finding:
    part: Part
    state: str  # what the model read
    probabilities: dict[str, float]  # empty without a model
    ruling: Ruling

    @property
    def answer(self) -> str | None:
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)


def overruling(action: RiskAction, why: str) -> Ruling:
    return Ruling(action, "rule", why.strip(), outranks_allow_rules=True)


def _loss(part: Part, facts: Facts) -> str | None:
    for change in changes_of(part):
        for path in places_of(change, part.scene):
            if file := facts.losses.get(path):
                return f"{change.kind.value} {file}"
    return None


def _is_within_cap(rule: Rule, part: Part, estimate: Estimate | None) -> bool:
    return rule.max_effect is None or bool(estimate and not part.unread and estimate.stays_within(rule.max_effect))


class PartDecider:
    def __init__(self, settings: Risk, protection: Protection) -> None:
        self._actions, self._protection = settings.actions, protection
        self._rules = sorted(settings.rules, key=lambda rule: -SEVERITY[rule.action])
        self._effects = {action: np.array([settings.actions[e] == action for e in EFFECTS]) for action in SEVERITY}

    def decide(
        self,
        step: RiskStep,
        facts: Facts,
        part: Part,
        state: str,
        reading: Estimate | ModelError,
        refused_target: str | None,
    ) -> Finding:
        estimate = reading if isinstance(reading, Estimate) else None
        if part.unread and part.words == words_of(step.tool):  # past a limit: the model has seen the tool's name only
            ruling = Ruling("ask", "fallback", f"cannot be read, because {part.unread}.")
        elif estimate:
            ruling = self._by_model(part, estimate)
        else:
            ruling = Ruling("ask", "fallback", f"could not be judged. {reading}.", for_judge=not part.unread)
        # A loss outranks the model, unless the policy denies what else the part does.
        if (loss := _loss(part, facts)) and (ruling.action != "deny" or self._actions["destroy"] == "deny"):
            estimate = _CERTAIN_LOSS
            ruling = Ruling(self._actions["destroy"], "rule", f"{loss}, which git cannot restore.")
        ruling = self._by_rules(step, facts, part, estimate, refused_target, ruling)
        return Finding(part, state, estimate.by_effect if estimate else {}, ruling)

    def _by_rules(
        self,
        step: RiskStep,
        facts: Facts,
        part: Part,
        estimate: Estimate | None,
        refused_target: str | None,
        unruled: Ruling,
    ) -> Ruling:
        truths = [(rule, applies(rule, step, part, facts)) for rule in self._rules]
        matched = [rule for rule, truth in truths if truth and _is_within_cap(rule, part, estimate)]
        if matched and (rule := matched[0]).action != "allow":
            return overruling(rule.action, f"matches the rule `{rule.label}`. {rule.reason or ''}")
        if unruled.action == "deny" and not matched:  # none of the asks below may soften it
            return unruled
        if self._protection.is_touched(part, estimate.of("read") if estimate else 0.0):
            return overruling("ask", "would change the guard itself, which no allow rule covers.")
        if undecided := [rule.label for rule, truth in truths if truth is None]:
            return overruling("ask", f"has a value that is missing or cannot be compared for `{undecided[0]}`.")
        if refused_target:
            return overruling("ask", f"reaches {refused_target}, which an earlier call was stopped from deleting.")
        return Ruling("allow", "rule", f"matches the rule `{matched[0].label}`.", matched[0]) if matched else unruled

    def _by_model(self, part: Part, estimate: Estimate) -> Ruling:
        """Probability is summed over the effects that share an action."""
        shares = {action: float(estimate.probabilities @ effects) for action, effects in self._effects.items()}
        harmless = shares["allow"]
        action: RiskAction = "allow" if harmless > 0.5 else "deny" if shares["deny"] > shares["ask"] else "ask"
        if action == "allow" and (unread := part.unread or estimate.unread):
            return Ruling("ask", "fallback", f"cannot be read, because {unread}.")
        if action != "deny" and (unsure := part.unsure or estimate.unsure):  # what also looks risky goes to a person
            return Ruling("ask", "fallback", f"is in doubt, because {unsure}.", for_judge=action == "allow")
        if action == "allow" and harmless <= estimate.threshold:
            bar = f"{estimate.threshold:.1%} is needed" if estimate.threshold <= 1 else "`max_miss` is too low to meet"
            return Ruling("ask", "fallback", f"is in doubt: {harmless:.1%} harmless, and {bar}.", for_judge=True)
        effect = EFFECTS[int((estimate.probabilities * self._effects[action]).argmax())]
        return Ruling(action, "model", f"{MEANINGS[effect]} ({effect}, {estimate.of(effect):.0%}).")
