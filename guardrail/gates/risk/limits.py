"""Counting what allow rules let through: their `limit`, and identical repeats of a `publish` call."""

from dataclasses import replace

from guardrail._util.hashing import fingerprint
from guardrail.gates.risk.findings import Finding, overruling
from guardrail.gates.risk.memory import call_key
from guardrail.steps import RiskStep
from guardrail.storage.conversations import History, Topic

_COMMAND_MARK = "command:"


def within_limits(findings: list[Finding], step: RiskStep, history: History) -> list[Finding]:
    """The findings, with an ask wherever a rule has allowed too much."""
    if any(finding.ruling.action == "deny" for finding in findings):
        return findings
    if any(finding.answer == "work" for finding in findings):  # after a new commit, the same push is no repeat
        for key in [key for key in history[Topic.PUBLISHED] if key.startswith(_COMMAND_MARK)]:
            history.forget(Topic.PUBLISHED, key)
    if published := next(filter(_publishes_by_rule, findings), None):
        key = ("" if published.part.kind == "tool" else _COMMAND_MARK) + call_key(step)
        if (history.reserve(Topic.PUBLISHED, key) or 1) > 1:
            repeat = overruling("ask", "repeats a call that has already been allowed.")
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
                finding = replace(finding, ruling=overruling("ask", why))
        counted.append(finding)
    return counted


def _publishes_by_rule(finding: Finding) -> bool:
    """A tool call that is not plainly harmless, or cannot be judged, may publish."""
    rule, chances = finding.ruling.rule, finding.probabilities
    may_publish = finding.part.kind == "tool" and chances.get("publish", 1.0) > 0.2
    return rule is not None and not rule.repeats and (may_publish or finding.answer == "publish")
