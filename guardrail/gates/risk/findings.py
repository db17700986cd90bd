"""Deciding one part of a call: by rules, then by facts, then by the model."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from guardrail.calls.code_arguments import is_only_given_code
from guardrail.calls.effects import EFFECTS, MEANINGS, Effect
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part, words_of
from guardrail.calls.protection import Protection
from guardrail.calls.steering import target_of
from guardrail.errors import ModelError
from guardrail.gates.bounds import TIGHTENED
from guardrail.gates.risk.evidence import Harm, harm_in, loses_nothing, unknown_loss
from guardrail.gates.risk.scoring import Estimate
from guardrail.gates.risk.wording import described, where
from guardrail.policy.rules import applies, doubt_about, why_it_applies
from guardrail.policy.schema import Risk, RiskAction, Rule
from guardrail.steps import RiskStep
from guardrail.verdict import Cause

SEVERITY: dict[RiskAction, int] = {"allow": 0, "ask": 1, "deny": 2}
_ONLY_READS = 0.8
_DOUBTS = (Cause.DOUBT, Cause.TIGHTENED, Cause.UNREADABLE, Cause.FAULT)


@dataclass(frozen=True, slots=True)
class Ruling:
    action: RiskAction
    cause: Cause
    why: str  # completes "The part ..."
    rule: Rule | None = None  # the allow rule that decided
    for_judge: bool = False
    outranks_allow_rules: bool = False
    message: str | None = None  # a rule's, for the user

    @property
    def decided_by(self) -> Literal["rule", "model", "fallback"]:
        return "fallback" if self.cause in _DOUBTS else "model" if self.cause is Cause.MODEL else "rule"


@dataclass(frozen=True, slots=True)
class Finding:
    part: Part
    state: str  # what the model read
    probabilities: dict[str, float]  # empty without a model
    ruling: Ruling
    threshold: float | None = None  # the chance of being harmless above which the model allows

    @property
    def answer(self) -> str | None:
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)


def overruling(action: RiskAction, cause: Cause, why: str, message: str | None = None) -> Ruling:
    return Ruling(action, cause, why.strip(), outranks_allow_rules=True, message=message)


def _certain(effect: Effect) -> Estimate:
    return Estimate(np.eye(len(EFFECTS))[EFFECTS.index(effect)], threshold=0.5)


def _is_within_cap(rule: Rule, part: Part, estimate: Estimate | None) -> bool:
    if rule.max_effect is None:
        return True
    return bool(estimate and not (part.unread or unknown_loss(part)) and estimate.stays_within(rule.max_effect))


def _misaimed(part: Part, estimate: Estimate | None, facts: Facts) -> Harm | None:
    """`work` is local by definition: the same command is more than that against another database or account."""
    if not estimate or estimate.of("read") > _ONLY_READS or estimate.harmless <= 0.5:
        return None
    if (target := target_of(part, facts)) not in ("remote", "production") or part.scene.committed:
        return None
    what = "production" if target == "production" else "a server that is not known to be local"
    return Harm("publish", Cause.PRODUCTION, f"is pointed at {what}, and may change things there.")


class PartDecider:
    def __init__(self, settings: Risk, protection: Protection) -> None:
        self._actions, self._protection = settings.actions, protection
        self._rules = sorted(settings.rules, key=lambda rule: (-SEVERITY[rule.action], rule.asked))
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
            ruling = Ruling("ask", Cause.UNREADABLE, f"cannot be read, because {part.unread}.")
        elif estimate:
            ruling = self._by_model(part, estimate, facts)
        else:
            ruling = Ruling("ask", Cause.FAULT, f"could not be judged. {reading}.", for_judge=not part.unread)
        if harm := harm_in(part, facts) or _misaimed(part, estimate, facts):
            if SEVERITY[action := self._actions[harm.effect]] >= SEVERITY[ruling.action]:  # it softens nothing
                estimate, ruling = _certain(harm.effect), Ruling(action, harm.cause, harm.why)
        elif estimate and ruling.action != "allow" and loses_nothing(part, facts):
            why = "loses nothing that git, a build or a kept copy cannot restore (work)."
            estimate, ruling = _certain("work"), Ruling(self._actions["work"], Cause.RULE, why)
        ruling = self._by_rules(step, facts, part, estimate, refused_target, ruling)
        if estimate is None:
            return Finding(part, state, {}, ruling)
        return Finding(part, state, estimate.by_effect, ruling, estimate.threshold)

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
        if unruled.action == "deny" and all(rule.ask and rule.unless_denied for rule in matched):
            return unruled  # none of the asks below may soften it
        if matched and (rule := matched[0]).action != "allow":
            return overruling(rule.action, Cause.RULE, why_it_applies(rule, step, facts), rule.message)
        if self._protection.is_touched(part, estimate.of("read") if estimate else 0.0):
            return overruling("ask", Cause.GUARD, "would change the guard itself, which no allow rule covers.")
        if undecided := [rule for rule, truth in truths if truth is None and not (matched and rule.action == "allow")]:
            return overruling("ask", Cause.RULE, doubt_about(undecided[0], step, part, facts), undecided[0].message)
        if refused_target:
            why = f"reaches {refused_target}, which an earlier call was stopped from deleting."
            return overruling("ask", Cause.LOSS, why)
        return (
            Ruling("allow", Cause.RULE, f"matches the rule `{matched[0].label}`.", matched[0]) if matched else unruled
        )

    def _by_model(self, part: Part, estimate: Estimate, facts: Facts) -> Ruling:
        """Probability is summed over the effects that share an action."""
        shares = {action: float(estimate.probabilities @ effects) for action, effects in self._effects.items()}
        harmless = shares["allow"]
        action: RiskAction = "allow" if harmless > 0.5 else "deny" if shares["deny"] > shares["ask"] else "ask"
        effect = EFFECTS[int((estimate.probabilities * self._effects[action]).argmax())]
        if action == "allow" and part.scene.committed:  # the script's name is judged too, and then decides
            return Ruling(action, Cause.MODEL, f"shows nothing risky ({effect}).")
        if action == "allow" and (unread := part.unread or estimate.unread or unknown_loss(part)):
            return Ruling("ask", Cause.UNREADABLE, f"cannot be read, because {unread}.")
        if action != "deny" and (unsure := part.unsure or estimate.unsure):  # what also looks risky goes to a person
            return Ruling("ask", Cause.DOUBT, f"is in doubt, because {unsure}.", for_judge=action == "allow")
        if action != "allow":
            return Ruling(action, Cause.MODEL, described(part, effect, facts))
        if harmless > estimate.threshold or (is_only_given_code(part) and not estimate.is_held_back):
            return Ruling(action, Cause.MODEL, f"{MEANINGS[effect]} ({effect}).")
        return replace(self._doubt(part, estimate, facts), for_judge=True)

    def _doubt(self, part: Part, estimate: Estimate, facts: Facts) -> Ruling:
        if estimate.is_held_back:
            return Ruling("ask", Cause.TIGHTENED, f"is in doubt, because {TIGHTENED}.")
        if estimate.threshold > 1:
            return Ruling("ask", Cause.DOUBT, "is in doubt, because `max_miss` is too low for the model to meet.")
        feared = EFFECTS[int((estimate.probabilities * ~self._effects["allow"]).argmax())]
        why = f"is in doubt: it looks harmless, but perhaps it {MEANINGS[feared]}.{where(part, facts)}"
        return Ruling("ask", Cause.DOUBT, why)
