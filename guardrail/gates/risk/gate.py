"""The risk gate: each part of a call is decided apart, and the worst part decides the call."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.calls.disk import DiskFacts, Past, Plan, facts_for
from guardrail.calls.effects import EFFECTS, HARMLESS, MEANINGS, most_severe
from guardrail.calls.extra_copies import files_at_stake
from guardrail.calls.facts import Facts
from guardrail.calls.leaks import note_leaks
from guardrail.calls.losses import note_losses
from guardrail.calls.parts import Part
from guardrail.calls.privacy import concealed_arguments, shown, writes_credentials
from guardrail.calls.protection import Protection
from guardrail.calls.pushes import spelled_out
from guardrail.calls.tools import parts_of
from guardrail.errors import ModelError
from guardrail.gates import Case, Gate
from guardrail.gates.risk import memory, turns
from guardrail.gates.risk.asked import with_requests
from guardrail.gates.risk.budgets import spend_anyway, within_budgets
from guardrail.gates.risk.covers import Cover, cover_of, with_covers
from guardrail.gates.risk.findings import SEVERITY, Finding, PartDecider
from guardrail.gates.risk.limits import repeats_of, within_limits
from guardrail.gates.risk.recall import recall
from guardrail.gates.risk.render import render, side_views
from guardrail.gates.risk.scoring import Estimate, Scorer
from guardrail.gates.risk.stopped import note_stopped_deletes, refused_target
from guardrail.gates.selection import Models
from guardrail.policy.schema import Policy
from guardrail.redact import Redactor
from guardrail.steps import RiskStep
from guardrail.storage.conversations import History, Topic
from guardrail.storage.copies import Copies, CopyError
from guardrail.storage.ledger import Ledger
from guardrail.verdict import Cause, Verdict

_WAY_FORWARD = {
    "allow": "",
    "ask": " It needs a person's approval, or an allow rule in the policy.",
    "deny": " No approval can clear it; only a change to the policy can.",
}
_MAY_SHOW_SECRETS = 0.1
_MOST_COVERS_NAMED = 3


class RiskGate(Gate[RiskStep]):
    moment = "tool_call"

    def __init__(self, policy: Policy, models: Models, own_paths: Sequence[Path]) -> None:
        self._settings, self._max_failures = policy.risk, policy.result.max_repeats
        self._models, self._logs_all, self._observes = models, policy.log.required, policy.mode == "observe"
        self._last_scorer: Scorer | None = None
        self._parts, self._copies = PartDecider(policy.risk, Protection(own_paths)), Copies(policy.copies)

    def folder_of(self, step: RiskStep) -> str | None:
        return step.project or step.cwd

    def completed(self, step: RiskStep, history: History, redact: Redactor) -> RiskStep:
        if not step.earlier_task and (earlier := turns.earlier_task(self._settings, step.task, history, redact)):
            return step.model_copy(update={"earlier_task": earlier})
        return step

    def start_turn(self, task: str | None, history: History, ledger: Ledger, redact: Redactor) -> None:
        turns.start_turn(self._settings, task, history, ledger, redact)

    def decide(self, case: Case[RiskStep]) -> Verdict:
        step, history, is_replayed = case.step, case.history, case.facts is not None
        facts = case.facts = case.facts or self._facts_for(step, history.folder, memory.past_of(history))
        rendered = render(step, facts, self._settings.shells)
        parts = [part for part, _ in rendered]
        holds_secret = False
        if isinstance(facts, DiskFacts):
            note_losses(parts, facts)
            holds_secret = note_leaks(parts, as_text(step.arguments), facts)
            if not (step.cwd or step.project or history.folder):  # a guessed folder clears nothing
                facts.spared.clear()
        if hides := holds_secret or writes_credentials(parts, facts):
            case.withheld["arguments"] = concealed_arguments(step.arguments, parts)
        try:
            estimates: Sequence[Estimate | ModelError] = case.in_time(lambda: self._estimates(case, rendered, facts))
        except ModelError as error:  # rules still apply
            estimates = [error] * len(rendered)
        if self._settings.has_memory:  # a replayed step brings the answers that it had
            facts.recalled = recall(self._settings, case) | (facts.recalled or {}) or None
        findings = [
            self._parts.decide(step, facts, part, state, each, refused_target(history, step, part, case.redact))
            for (part, state), each in zip(rendered, estimates, strict=True)
        ]
        if self._settings.remember:
            findings = with_covers(findings, facts, history, memory.last_branch(history))
        if self._settings.reads_requests:
            findings = with_requests(findings, case, facts, self._settings)
        findings = within_limits(findings, step, history)
        if self._settings.has_memory:
            findings = within_budgets(findings, self._settings, case, facts)
        verdict = _combine(findings, hides)
        for part in parts if verdict.action != "allow" else ():
            spelled_out(part, facts)  # so that the logged facts hold a push's branch
        note_stopped_deletes(history, step, facts, findings, case.redact)
        if self._observes:  # the call runs whatever the verdict
            memory.remember(history, self._notes(case, findings))
        elif is_replayed and verdict.action != "deny":  # nothing is copied, since the facts are recorded ones
            self.prepare(case, verdict)
        if self._keeps_failing(step, history, findings):
            reason = f"This same call has failed {self._max_failures} times. Change it, or tell the user what is wrong."
            return verdict.but(
                action="deny", decided_by="rule", cause=Cause.REPEAT, confident=True, reason=reason, for_judge=False
            )
        return verdict

    def fallback(self, case: Case[RiskStep], reason: str) -> Verdict:
        return Verdict(
            gate="risk", action="ask", decided_by="fallback", reason=f"{reason} It needs a person's approval."
        )

    def adopt(self, case: Case[RiskStep], verdict: Verdict, answer: str) -> Verdict:
        action = next(action for effect, action in self._settings.actions.items() if effect == answer)
        reason = f"The judge says that the call {MEANINGS[answer]} ({answer}).{_WAY_FORWARD[action]}"
        return verdict.but(answer=answer, action=action, decided_by="judge", reason=reason)

    def prepare(self, case: Case[RiskStep], verdict: Verdict) -> Verdict:
        """Keeps copies now, also for an ask: some hosts report a yes only once the call has run."""
        if problem := self._keep_copies(case, verdict.findings):
            why = f"No copy can be kept of what it changes, because {problem}."
            if verdict.action == "allow":
                reason = f"{why} It needs a person's approval."
                verdict = verdict.but(action="ask", decided_by="rule", cause=Cause.NO_COPY, reason=reason)
            else:
                verdict = verdict.but(reason=f"{verdict.reason} {why}")
        notes = self._notes(case, verdict.findings)
        if verdict.action == "allow":
            self._will_run(case, notes)
            return verdict
        covers = self._covers(case, verdict.findings)
        notes["covers"] = [(cover.topic, cover.key, cover.flags) for cover in covers]
        notes["published"] = next((repeats_of(f) for f in verdict.findings if f.answer == "publish"), None)
        case.history.set(Topic.ASKED, memory.call_key(case.step), notes)
        what = "; ".join(dict.fromkeys(cover.what for cover in covers[:_MOST_COVERS_NAMED]))
        what += "; and likewise its other parts" * (len(covers) > _MOST_COVERS_NAMED)
        return verdict.but(reason=f"{verdict.reason} A yes also covers {what}.") if covers else verdict

    def approved(self, case: Case[RiskStep]) -> None:
        history, key = case.history, memory.call_key(case.step)
        if notes := history.get(Topic.ASKED, key):
            self._will_run(case, notes)
            history.forget(Topic.ASKED, key)
            if notes["published"]:
                history.keep_first(Topic(notes["published"]), key, 1)
        history.forget(Topic.STOPPED, key)
        spend_anyway(case)

    def request_keys(self, step: RiskStep) -> list[str]:
        """What a command does, and the call as it is spelt. For another task, the same call may ask again."""
        parts = parts_of(step, Facts.of_text(step), self._settings.shells) if memory.is_shell_call(step) else []
        is_read = parts and not any(part.unread or part.kind == "tool" for part in parts)
        forms = [memory.essence_of(parts), memory.call_key(step)] if is_read else [memory.call_key(step)]
        return [fingerprint([form, step.task]) for form in forms]

    def doubts(self, case: Case[RiskStep], verdict: Verdict) -> list[str]:
        return [shown(finding.part, bool(case.withheld)) for finding in verdict.findings if finding.ruling.for_judge]

    def needs_the_log(self, verdict: Verdict) -> bool:
        return self._logs_all or not (verdict.confident and verdict.answer in HARMLESS and verdict.action == "allow")

    @staticmethod
    def may_act(answer: str | None) -> bool:
        return answer != "read"

    @staticmethod
    def stopped_part(case: Case[RiskStep], verdict: Verdict) -> str | None:
        """The command, or else the tool."""
        if verdict.action == "allow":
            return None
        stopped = [finding.part for finding in verdict.findings if finding.ruling.action == verdict.action]
        part = next(iter(stopped or [finding.part for finding in verdict.findings]), None)
        return shown(part, bool(case.withheld)) if part and part.kind != "tool" else case.step.tool

    def concealed(
        self, tool: str, arguments: dict[str, Any], cwd: str | None = None, project: str | None = None
    ) -> dict[str, Any] | None:
        """For another gate's step about a call: its arguments without content for a credential file, if it has any."""
        rendered, facts, holds_secret = self._read_again(tool, arguments, cwd, project)
        parts = [part for part, _ in rendered]
        return concealed_arguments(arguments, parts) if holds_secret or writes_credentials(parts, facts) else None

    def may_show_secrets(
        self, tool: str, arguments: dict[str, Any], cwd: str | None = None, project: str | None = None
    ) -> bool:
        rendered, facts, _ = self._read_again(tool, arguments, cwd, project)
        if facts.leaks or any("⟨credential⟩" in state for _, state in rendered):
            return True
        return any(self._scorer().estimate(part, state).of("secret") > _MAY_SHOW_SECRETS for part, state in rendered)

    def _facts_for(self, step: RiskStep, first_folder: str | None, past: Past) -> Facts:
        rooted = step if step.project else step.model_copy(update={"project": first_folder})
        return facts_for(rooted, past, self._settings.workspace, self._settings.production)

    def _keeps_failing(self, step: RiskStep, history: History, findings: list[Finding]) -> bool:
        """A call whose rule allows repeats may be a poll."""
        if not history.has_any(Topic.FAILURES) or any(f.ruling.rule and f.ruling.rule.repeats for f in findings):
            return False
        return bool((history.get(Topic.FAILURES, memory.call_key(step)) or 0) >= self._max_failures)

    def _keep_copies(self, case: Case[RiskStep], findings: Sequence[Finding]) -> str | None:
        """Why a copy that is needed could not be made."""
        if not isinstance(facts := case.facts, DiskFacts):
            return None
        self._copies.expire_if_due()
        acting = (finding.part for finding in findings if finding.answer != "read")
        extras = [*facts.plan.extras, *(file for part in acting for file in files_at_stake(part, facts))]
        try:
            if facts.plan.copies:
                self._copies.keep(list(facts.plan.copies))
        except CopyError as error:
            return str(error)
        for file in dict.fromkeys(extras):
            with suppress(CopyError):
                self._copies.keep([file])
        return None

    def _notes(self, case: Case[RiskStep], findings: Sequence[Finding]) -> memory.Notes:
        plan = case.facts.plan if isinstance(case.facts, DiskFacts) else Plan()
        return memory.notes_on([finding.part for finding in findings], plan, case.redact)

    def _covers(self, case: Case[RiskStep], findings: Sequence[Finding]) -> list[Cover]:
        if not (self._settings.remember and case.step.conversation and case.facts):
            return []
        branch = memory.last_branch(case.history)
        return [cover for finding in findings if (cover := cover_of(finding, case.facts, branch))]

    def _will_run(self, case: Case[RiskStep], notes: memory.Notes) -> None:
        memory.remember(case.history, notes)
        if case.history.has_any(Topic.STOPPED):
            case.history.forget(Topic.STOPPED, memory.call_key(case.step))

    def _scorer(self) -> Scorer:
        risk = self._models.for_gate("risk")
        if self._last_scorer is None or self._last_scorer.risk is not risk:
            self._last_scorer = Scorer(risk, self._settings)
        return self._last_scorer

    def _estimates(self, case: Case[RiskStep], rendered: list[tuple[Part, str]], facts: Facts) -> list[Estimate]:
        scorer = self._scorer()
        case.check_may_send(scorer.risk)
        case.model = scorer.risk.model.identity
        floor = case.floor_for(case.model)
        estimates = [scorer.estimate(part, state, side_views(part, facts), floor) for part, state in rendered]
        case.escalates_all = all(estimate.threshold >= 1 for estimate in estimates)
        return estimates

    def _read_again(
        self, tool: str, arguments: dict[str, Any], cwd: str | None, project: str | None
    ) -> tuple[list[tuple[Part, str]], Facts, bool]:
        """A call that another gate's step is about: its parts, its facts, and whether it was given a known secret."""
        step = RiskStep(tool=tool or "tool", arguments=arguments, cwd=cwd, project=project)
        rendered = render(step, facts := self._facts_for(step, None, Past(0)), self._settings.shells)
        parts = [part for part, _ in rendered]
        return rendered, facts, isinstance(facts, DiskFacts) and note_leaks(parts, as_text(arguments), facts)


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
        cause=ruling.cause,
        reason=f"`{shown(worst.part, hides).replace('`', chr(39))}`{where} {ruling.why}{way_forward}",
        message=ruling.message,
        findings=tuple(findings),
        for_judge=ruling.for_judge,
    )


def _weight(finding: Finding) -> tuple[int, bool, bool, float]:
    """Among parts with the same action, one that the judge could not clear comes first."""
    ruling = finding.ruling
    severity = sum(rank * chance for rank, chance in enumerate(finding.probabilities.values()))
    return SEVERITY[ruling.action], not ruling.for_judge, ruling.decided_by != "fallback", severity
