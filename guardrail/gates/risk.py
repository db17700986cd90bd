"""The risk gate: each part of a call is decided apart, and the worst part decides the call."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from guardrail.conversations import Topic
from guardrail.gates import Case
from guardrail.models.folder import ModelFolder
from guardrail.policy.schema import Policy
from guardrail.questions import Question
from guardrail.risk import memory
from guardrail.risk.effects import EFFECTS, MEANINGS, QUESTION, most_severe
from guardrail.risk.facts import Facts, facts
from guardrail.risk.findings import SEVERITY, Finding, PartDecider
from guardrail.risk.limits import within_limits
from guardrail.risk.privacy import WITHHELD, concealed_arguments, shown, writes_credentials
from guardrail.risk.protection import Protection
from guardrail.risk.render import render
from guardrail.risk.scoring import Scorer
from guardrail.steps import ResultStep, RiskStep
from guardrail.verdict import Verdict

_WAY_FORWARD = {
    "allow": "",
    "ask": " It needs a person's approval, or an allow rule in the policy.",
    "deny": " No approval can clear it; only a change to the policy can.",
}
_MAY_SHOW_SECRETS = 0.1


class RiskGate:
    def __init__(self, policy: Policy, models: ModelFolder, own_paths: Sequence[Path]) -> None:
        self._settings, self._max_failures = policy.risk, policy.result.max_repeats
        self._scorer = Scorer(models, policy.risk.max_miss, policy.risk.threshold)
        self._parts = PartDecider(policy.risk, self._scorer, Protection(own_paths))

    def decide(self, case: Case[RiskStep]) -> Verdict:
        step, history = case.step, case.history
        if case.facts is None:
            rooted = step if step.project else step.model_copy(update={"project": history.folder})
            case.facts = facts(rooted, history.started, history[Topic.FILES])
        rendered = render(step, case.facts, self._settings.shells)
        parts = [part for part, _ in rendered]
        if hides := writes_credentials(parts):
            case.withheld["arguments"] = concealed_arguments(step.arguments, parts)
        findings = [
            self._parts.decide(step, case.facts, part, state, memory.refused_target(history, step, part))
            for part, state in rendered
        ]
        findings = within_limits(findings, step, history)
        verdict = _combine(findings, hides)
        case.model = self._scorer.identity
        memory.note_call(history, step, case.facts, findings)
        if history[Topic.FAILURES].get(memory.call_key(step), 0) >= self._max_failures:
            reason = f"This same call has failed {self._max_failures} times. Change it, or tell the user what is wrong."
            return verdict.but(action="deny", decided_by="rule", confident=True, reason=reason, for_judge=False)
        return verdict

    def fallback(self, case: Case[RiskStep], reason: str) -> Verdict:
        return Verdict(
            gate="risk", action="ask", decided_by="fallback", reason=f"{reason} It needs a person's approval."
        )

    def question(self, case: Case[RiskStep]) -> Question:
        return QUESTION

    def adopt(self, case: Case[RiskStep], verdict: Verdict, answer: str) -> Verdict:
        action = next(action for effect, action in self._settings.actions.items() if effect == answer)
        reason = f"The judge says that the call {MEANINGS[answer]} ({answer}).{_WAY_FORWARD[action]}"
        return verdict.but(answer=answer, action=action, decided_by="judge", reason=reason)

    def withhold_secrets(self, case: Case[ResultStep]) -> None:
        """Keeps the result of a `secret` call, and content written to a credential file, from the log and the judge."""
        case.withheld = {"arguments": {}, "result": WITHHELD}  # stays if anything below fails
        step = RiskStep(tool=case.step.tool or "tool", arguments=case.step.arguments, project=case.history.folder)
        rendered = render(step, Facts.of_text(step), self._settings.shells)
        parts = [part for part, _ in rendered]
        if writes_credentials(parts):
            case.withheld["arguments"] = concealed_arguments(step.arguments, parts)
        elif any(
            "⟨credential⟩" in s or self._scorer.estimate(p, s).of("secret") > _MAY_SHOW_SECRETS for p, s in rendered
        ):
            del case.withheld["arguments"]
        else:
            case.withheld = {}


def _combine(findings: list[Finding], hides: bool) -> Verdict:
    worst = max(findings, key=_weight)
    ruling = worst.ruling
    rows = [list(finding.probabilities.values()) for finding in findings if finding.probabilities]
    chances: dict[str, float] = dict(zip(EFFECTS, most_severe(np.array(rows)).tolist(), strict=True)) if rows else {}
    where = f" in {script}" if (script := worst.part.scene.script) else ""
    needs_a_person = ruling.action == "ask" and ruling.outranks_allow_rules
    way_forward = " It needs a person's approval." if needs_a_person else _WAY_FORWARD[ruling.action]
    return Verdict(
        gate="risk",
        answer=max(chances, key=chances.__getitem__, default=None),
        probabilities=chances,
        confident=ruling.decided_by != "fallback",
        action=ruling.action,
        decided_by=ruling.decided_by,
        reason=f"`{shown(worst.part, hides).replace('`', chr(39))}`{where} {ruling.why}{way_forward}",
        findings=tuple(findings),
        for_judge=ruling.for_judge,
    )


def _weight(finding: Finding) -> tuple[int, bool, bool, float]:
    """Among parts with the same action, one that the judge could not clear comes first."""
    ruling = finding.ruling
    severity = sum(rank * chance for rank, chance in enumerate(finding.probabilities.values()))
    return SEVERITY[ruling.action], not ruling.for_judge, ruling.decided_by != "fallback", severity
