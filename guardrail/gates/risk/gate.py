"""The risk gate: each part of a call is decided apart, and the worst part decides the call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from guardrail._util.hashing import fingerprint
from guardrail.calls.disk import DiskFacts, Past, facts_for
from guardrail.calls.effects import EFFECTS, HARMLESS, MEANINGS, QUESTION, most_severe
from guardrail.calls.losses import follow
from guardrail.calls.parts import Part
from guardrail.calls.privacy import concealed_arguments, shown, writes_credentials
from guardrail.calls.protection import Protection
from guardrail.errors import ModelError
from guardrail.gates import Case, Gate
from guardrail.gates.bounds import TIGHTENED
from guardrail.gates.risk import memory
from guardrail.gates.risk.findings import SEVERITY, Finding, PartDecider, Ruling
from guardrail.gates.risk.limits import within_limits
from guardrail.gates.risk.render import render
from guardrail.gates.risk.scoring import Estimate, Scorer
from guardrail.gates.selection import Models
from guardrail.policy.schema import Policy
from guardrail.questions import Question
from guardrail.steps import RiskStep
from guardrail.storage.conversations import Topic
from guardrail.verdict import Cause, Verdict

_WAY_FORWARD = {
    "allow": "",
    "ask": " It needs a person's approval, or an allow rule in the policy.",
    "deny": " No approval can clear it; only a change to the policy can.",
}
_MAY_SHOW_SECRETS = 0.1


class RiskGate(Gate[RiskStep]):
    def __init__(self, policy: Policy, models: Models, own_paths: Sequence[Path]) -> None:
        self._settings, self._max_failures = policy.risk, policy.result.max_repeats
        self._models, self._logs_all = models, policy.log.required
        self._last_scorer: Scorer | None = None
        self._parts = PartDecider(policy.risk, Protection(own_paths))

    def decide(self, case: Case[RiskStep]) -> Verdict:
        step, history = case.step, case.history
        if case.facts is None:
            rooted = step if step.project else step.model_copy(update={"project": history.folder})
            case.facts = facts_for(rooted, Past(history.started), self._settings.workspace, self._settings.production)
        rendered = render(step, case.facts, self._settings.shells)
        parts = [part for part, _ in rendered]
        if isinstance(case.facts, DiskFacts):
            follow(parts, case.facts)
        if hides := writes_credentials(parts):
            case.withheld["arguments"] = concealed_arguments(step.arguments, parts)
        try:
            estimates: Sequence[Estimate | ModelError] = case.in_time(lambda: self._estimates(case, rendered))
        except ModelError as error:  # rules still apply
            estimates = [error] * len(rendered)
        findings = [
            self._parts.decide(
                step, case.facts, part, state, estimate, memory.refused_target(history, step, part, case.redact)
            )
            for (part, state), estimate in zip(rendered, estimates, strict=True)
        ]
        findings = within_limits(findings, step, history)
        verdict = _combine(findings, hides)
        memory.note_call(history, step, case.facts, findings, case.redact)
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

    def prepare(self, case: Case[RiskStep], verdict: Verdict) -> Verdict:
        if verdict.action == "allow":
            self.approved(case)
        return verdict

    def approved(self, case: Case[RiskStep]) -> None:
        case.history.forget(Topic.STOPPED, memory.call_key(case.step))

    def request_key(self, step: RiskStep) -> str:
        """The same call for another task follows a new message from the user, and may ask again."""
        return fingerprint([memory.call_key(step), step.task])

    def doubts(self, case: Case[RiskStep], verdict: Verdict) -> list[str]:
        return [shown(finding.part, bool(case.withheld)) for finding in verdict.findings if finding.ruling.for_judge]

    def needs_the_log(self, verdict: Verdict) -> bool:
        return self._logs_all or not (verdict.confident and verdict.answer in HARMLESS and verdict.action == "allow")

    def concealed(
        self, tool: str, arguments: dict[str, Any], cwd: str | None = None, project: str | None = None
    ) -> dict[str, Any] | None:
        """For another gate's step about a call: its arguments without content for a credential file, if it has any."""
        parts = [part for part, _ in self._by_text(tool, arguments, cwd, project)]
        return concealed_arguments(arguments, parts) if writes_credentials(parts) else None

    def may_show_secrets(
        self, tool: str, arguments: dict[str, Any], cwd: str | None = None, project: str | None = None
    ) -> bool:
        rendered = self._by_text(tool, arguments, cwd, project)
        return any("⟨credential⟩" in state for _, state in rendered) or any(
            self._scorer().estimate(part, state).of("secret") > _MAY_SHOW_SECRETS for part, state in rendered
        )

    def _scorer(self) -> Scorer:
        risk = self._models.for_gate("risk")
        if self._last_scorer is None or self._last_scorer.risk is not risk:
            self._last_scorer = Scorer(risk, self._settings.max_miss, self._settings.threshold)
        return self._last_scorer

    def _estimates(self, case: Case[RiskStep], rendered: list[tuple[Part, str]]) -> list[Estimate]:
        scorer = self._scorer()
        case.check_may_send(scorer.risk)
        case.model = scorer.risk.model.identity
        floor, estimates = case.floor_for(case.model), [scorer.estimate(part, state) for part, state in rendered]
        case.escalates_all = all(max(estimate.threshold, floor) >= 1 for estimate in estimates)
        return [estimate.tightened(floor) for estimate in estimates]

    def _by_text(
        self, tool: str, arguments: dict[str, Any], cwd: str | None, project: str | None
    ) -> list[tuple[Part, str]]:
        step = RiskStep(tool=tool or "tool", arguments=arguments, cwd=cwd, project=project)
        return render(step, facts_for(step, Past(0)), self._settings.shells)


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
        cause=_cause_of(ruling),
        reason=f"`{shown(worst.part, hides).replace('`', chr(39))}`{where} {ruling.why}{way_forward}",
        findings=tuple(findings),
        for_judge=ruling.for_judge,
    )


def _weight(finding: Finding) -> tuple[int, bool, bool, float]:
    """Among parts with the same action, one that the judge could not clear comes first."""
    ruling = finding.ruling
    severity = sum(rank * chance for rank, chance in enumerate(finding.probabilities.values()))
    return SEVERITY[ruling.action], not ruling.for_judge, ruling.decided_by != "fallback", severity


def _cause_of(ruling: Ruling) -> Cause:
    if ruling.decided_by != "fallback":
        return Cause(ruling.decided_by)
    return Cause.TIGHTENED if TIGHTENED in ruling.why else Cause.DOUBT if ruling.for_judge else Cause.UNREADABLE
