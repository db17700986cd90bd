"""The risk gate: decides each part of a call by rules and the model, and the worst part decides the call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from guardrail.conversations import Topic
from guardrail.errors import ModelError
from guardrail.gates import Case
from guardrail.hashing import fingerprint
from guardrail.models.folder import ModelFolder
from guardrail.policy.rules import applies
from guardrail.policy.schema import Policy, RiskAction, Rule
from guardrail.questions import Question
from guardrail.risk import memory
from guardrail.risk.effects import EFFECTS, MEANINGS, QUESTION, most_severe
from guardrail.risk.facts import Facts, facts
from guardrail.risk.parts import Part
from guardrail.risk.privacy import WITHHELD, concealed_arguments, shown, writes_credentials
from guardrail.risk.protection import Protection
from guardrail.risk.render import render
from guardrail.risk.scoring import Estimate, Scorer
from guardrail.risk.targets import deleted
from guardrail.steps import ResultStep, RiskStep
from guardrail.verdict import DecidedBy, Finding, Verdict

_SEVERITY = {"allow": 0, "ask": 1, "deny": 2}
_WAY_FORWARD = {
    "allow": "",
    "ask": " It needs a person's approval, or an allow rule in the policy.",
    "deny": " No approval can clear it; only a change to the policy can.",
}
_CERTAIN_LOSS = Estimate(np.eye(len(EFFECTS))[EFFECTS.index("destroy")], threshold=0.5)


class RiskGate:
    def __init__(self, policy: Policy, models: ModelFolder, own_paths: Sequence[Path]) -> None:
        self._settings, self._max_failures = policy.risk, policy.result.max_repeats
        self._scorer = Scorer(models, policy.risk.max_miss, policy.risk.threshold)
        self._protection = Protection(own_paths)
        self._rules = sorted(policy.risk.rules, key=lambda rule: -_SEVERITY[rule.action])
        self._shares = {action: np.array([policy.risk.actions[e] == action for e in EFFECTS]) for action in _SEVERITY}

    def decide(self, case: Case[RiskStep]) -> Verdict:
        step, history = case.step, case.history
        if case.facts is None:
            rooted = step if step.project else step.model_copy(update={"project": history.folder})
            case.facts = facts(rooted, history.started, history[Topic.FILES])
        rendered = render(step, case.facts, self._settings.shells)
        parts = [part for part, _ in rendered]
        if hides := writes_credentials(parts, case.facts):
            case.withheld["arguments"] = concealed_arguments(step, parts)
        estimates = [self._estimate(case, part, state) for part, state in rendered]
        decided = [self._decide_part(case, case.facts, *pair, e) for pair, e in zip(rendered, estimates, strict=True)]
        findings = [finding for finding, _ in decided]
        if all(finding.action != "deny" for finding in findings):
            findings = self._within_limits(case, decided)
        verdict = self._combine(findings, hides)
        if history[Topic.FAILURES].get(memory.call_key(step), 0) >= self._max_failures:
            reason = f"This same call has failed {self._max_failures} times. Change it, or tell the user what is wrong."
            verdict = verdict.but(action="deny", decided_by="rule", confident=True, reason=reason, for_judge=False)
        memory.note_call(history, step, case.facts, verdict)
        return verdict

    def fallback(self, case: Case[RiskStep], reason: str) -> Verdict:
        return Verdict(gate="risk", action="ask", decided_by="fallback", reason=reason + _WAY_FORWARD["ask"])

    def question(self, case: Case[RiskStep]) -> Question:
        return QUESTION

    def adopt(self, case: Case[RiskStep], verdict: Verdict, answer: str) -> Verdict:
        action = self._settings.actions[EFFECTS[EFFECTS.index(answer)]]
        reason = f"The judge says that the call {MEANINGS[answer]} ({answer}).{_WAY_FORWARD[action]}"
        return verdict.but(answer=answer, action=action, decided_by="judge", reason=reason)

    def withhold_secrets(self, case: Case[ResultStep]) -> None:
        """Keeps the result of a `secret` call, and content written to a credential file, from the log and the judge."""
        case.withheld = {"arguments": {}, "result": WITHHELD}  # stays if anything below fails
        step = RiskStep(tool=case.step.tool or "tool", arguments=case.step.arguments, project=case.history.folder)
        known = Facts.of_text(step)
        rendered = render(step, known, self._settings.shells)
        parts = [part for part, _ in rendered]
        hides = writes_credentials(parts, known)
        if hides or any("⟨credential⟩" in s or self._scorer.estimate(p, s).of("secret") > 0.1 for p, s in rendered):
            case.history.set(Topic.SECRETS, fingerprint(case.step.result), True)
            case.withheld["arguments"] = concealed_arguments(step, parts) if hides else step.arguments
        else:
            case.withheld = {}

    def _estimate(self, case: Case[RiskStep], part: Part, state: str) -> Estimate | ModelError:
        try:
            estimate = self._scorer.estimate(part, state)
        except ModelError as error:
            return error
        case.model = self._scorer.identity
        return estimate

    def _decide_part(
        self, case: Case[RiskStep], known: Facts, part: Part, state: str, estimate: Estimate | ModelError
    ) -> tuple[Finding, Rule | None]:
        """The finding, and the rule that allowed the part if one did."""
        lost = next(filter(None, map(known.loss, deleted(part))), None)
        estimate = _CERTAIN_LOSS if lost else estimate
        chances = estimate.by_effect if isinstance(estimate, Estimate) else {}

        def found(action: RiskAction, by: DecidedBy, why: str, *, for_judge: bool = False) -> Finding:
            return Finding(part, state, chances, action, by, why, confident=by != "fallback", for_judge=for_judge)

        matched = [(rule, truth) for rule in self._rules if (truth := applies(rule, case.step, part, known)) is not False]
        if stop := next((rule for rule, truth in matched if truth and rule.action != "allow"), None):
            return found(stop.action, "rule", f"matches the rule `{stop.label}`. {stop.reason or ''}"), None
        if self._protection.is_touched(part, chances):
            return found("ask", "rule", "would change the guard itself, which no allow rule covers."), None
        if undecided := next((rule for rule, truth in matched if truth is None), None):
            why = f"has a value that is missing or cannot be compared for the rule `{undecided.label}`."
            return found("ask", "rule", why), None
        if target := memory.refused_target(case.history, case.step, part):
            return found("ask", "rule", f"reaches {target}, which an earlier call was stopped from deleting."), None
        for rule, _ in matched:
            if rule.max_effect is None or (isinstance(estimate, Estimate) and estimate.stays_within(rule.max_effect)):
                return found("allow", "rule", f"matches the rule `{rule.label}`."), rule
        if isinstance(estimate, ModelError):
            return found("ask", "fallback", f"could not be judged. {estimate}", for_judge=not part.unread), None

        shares = {action: float(estimate.probabilities @ share) for action, share in self._shares.items()}
        if lost:
            why = f"deletes {lost}, which git cannot restore."
            return found(self._settings.actions["destroy"], "rule", why), None
        if shares["allow"] <= 0.5:
            action: RiskAction = "deny" if shares["deny"] > shares["ask"] else "ask"
            effect = EFFECTS[int((estimate.probabilities * self._shares[action]).argmax())]
            return found(action, "model", f"{MEANINGS[effect]} ({effect}, {chances[effect]:.0%})."), None
        if unread := part.unread or estimate.unread:
            return found("ask", "fallback", f"cannot be read, because {unread}."), None
        if unsure := part.unsure or estimate.unsure:
            return found("ask", "fallback", f"is in doubt, because {unsure}.", for_judge=True), None
        if shares["allow"] <= estimate.threshold:
            needed = f"{estimate.threshold:.1%} is needed" if estimate.threshold <= 1 else "no threshold meets `max_miss`"
            return found("ask", "fallback", f"is in doubt: {shares['allow']:.1%} harmless, and {needed}.", for_judge=True), None
        return found("allow", "model", f"{MEANINGS[max(chances, key=chances.__getitem__)]}."), None

    def _within_limits(self, case: Case[RiskStep], decided: list[tuple[Finding, Rule | None]]) -> list[Finding]:
        """Counts what allow rules let through, and asks where that is too much."""
        objections: dict[str, str] = {}
        uses = Counter(rule.label for _, rule in decided if rule)
        publishing = [f for f, rule in decided if rule and not rule.repeats and memory.publishes(f)]
        is_repeat = bool(publishing) and memory.count_publication(case.history, case.step, publishing[0].part) > 1
        for rule in {rule.label: rule for _, rule in decided if rule and rule.limit is not None}.values():
            count = None if is_repeat else case.history.count(Topic.LIMITS, fingerprint(rule.label), uses[rule.label])
            if count is None:
                objections[rule.label] = f"has no conversation in which to count the limit of the rule `{rule.label}`."
            elif count > (rule.limit or 0):
                objections[rule.label] = f"is past the limit of {rule.limit} per conversation of the rule `{rule.label}`."
        return [
            replace(finding, action="ask", why="repeats a call that has already been allowed.")
            if is_repeat and finding in publishing
            else replace(finding, action="ask", why=objections[rule.label])
            if rule and rule.label in objections
            else finding
            for finding, rule in decided
        ]

    def _combine(self, findings: list[Finding], hides: bool) -> Verdict:
        def weight(finding: Finding) -> tuple[int, bool, bool, float]:
            severity = sum(rank * chance for rank, chance in enumerate(finding.probabilities.values()))
            return _SEVERITY[finding.action], not finding.for_judge, finding.confident, severity

        worst = max(findings, key=weight)
        rows = [list(finding.probabilities.values()) for finding in findings if finding.probabilities]
        chances = dict(zip(EFFECTS, most_severe(np.array(rows)).tolist(), strict=True)) if rows else {}
        where = f" in {script}" if (script := worst.part.scene.script) else ""
        return Verdict(
            gate="risk",
            answer=max(chances, key=chances.__getitem__, default=None),
            probabilities=chances,
            confident=worst.confident,
            action=worst.action,
            decided_by=worst.decided_by,
            reason=f"`{shown(worst.part, hides)}`{where} {worst.why.strip()}{_WAY_FORWARD[worst.action]}",
            findings=tuple(findings),
            for_judge=worst.for_judge,
        )
