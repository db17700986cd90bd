"""Counting what rules and approvals let through: a rule's `limit`, and identical repeats of a `publish` call."""

from dataclasses import replace

from guardrail._util.hashing import fingerprint
from guardrail.gates.risk.findings import Finding, overruling
from guardrail.gates.risk.memory import call_key
from guardrail.steps import RiskStep
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Cause


def within_limits(findings: list[Finding], step: RiskStep, history: History) -> list[Finding]:
    """The findings, with an ask wherever a rule has allowed too much."""
    if any(finding.ruling.action == "deny" for finding in findings):
        return findings
    if any(finding.answer == "work" for finding in findings):  # after a new commit, the same push is no repeat
        history.forget(Topic.PUSHED)
    published = next(filter(_publishes_unasked, findings), None)
    if published and (history.reserve(repeats_of(published), call_key(step)) or 1) > 1:
        repeat = overruling("ask", Cause.REPEAT, "repeats a call that has already been allowed.")
        return [replace(finding, ruling=repeat) if finding is published else finding for finding in findings]

    counted = []
    uses: dict[object, int | None] = {}
    for finding in findings:
        rule = finding.ruling.rule
        if rule and rule.limit is not None:
            use = (rule.label, finding.part if rule.match.command else None)  # a rule on the tool counts whole calls
            if use not in uses:
                uses[use] = history.reserve(Topic.LIMITS, fingerprint(rule.label))
            if (count := uses[use]) is None or count > rule.limit:
                problem = "has no conversation in which to count" if count is None else "is past"
                why = f"{problem} the limit of {rule.limit} of the rule `{rule.label}`."
                finding = replace(finding, ruling=overruling("ask", Cause.LIMIT, why, rule.message))
        counted.append(finding)
    return counted


def repeats_of(finding: Finding) -> Topic:
    """Returns the topic under which repeats of the finding's call are counted."""
    return Topic.PUBLISHED if finding.part.kind == "tool" else Topic.PUSHED


def _publishes_unasked(finding: Finding) -> bool:
    """Whether a part that may publish is allowed without a person, so that a repeat of it must ask.

    A tool call may publish unless the model finds it plainly harmless.
    """
    rule, chances = finding.ruling.rule, finding.probabilities
    may_publish = finding.part.kind == "tool" and chances.get("publish", 1.0) > 0.2
    is_cleared = not rule.repeats if rule else finding.ruling.cause in (Cause.APPROVED, Cause.ASKED)
    return is_cleared and (may_publish or finding.answer == "publish")
