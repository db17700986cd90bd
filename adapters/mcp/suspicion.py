"""What the server's listing adds to a verdict. It can make it stricter, and never looser."""

from contextlib import suppress

from guardrail.adapters.mcp.peer import Json, inside
from guardrail.errors import LogError
from guardrail.session import Admission
from guardrail.verdict import Action, Changes, Verdict


def with_suspicion(admission: Admission, tool: Json | None) -> Admission:
    guard, (*others, (step, verdict)) = admission.guard, admission.decisions
    on_destroy = guard.policy.risk.actions["destroy"]
    action: Action
    if tool is None:
        action, reason = "deny", "The server has not listed a tool of this name. Call one of those that it lists."
    elif inside(tool, "annotations").get("destructiveHint") is True and on_destroy != "allow" and _is_guess(verdict):
        action, reason = on_destroy, "The server marks this tool as destructive. An allow rule in the policy clears it."
    else:
        return admission
    changes: Changes = {"action": action, "decided_by": "rule", "reason": reason}
    verdict = verdict.but(**changes)
    if guard.log:
        with suppress(LogError):  # the call is stopped all the same
            guard.log.update(verdict.id, ran=False if verdict.stops else None, **changes)
    return Admission(guard, (*others, (step, verdict)))


def _is_guess(verdict: Verdict) -> bool:
    """Whether the model allowed the call by the tool's name. Of commands and file edits, it knows more than a hint."""
    is_opaque = any(finding.part.kind == "tool" and not finding.ruling.rule for finding in verdict.findings)
    return verdict.action == "allow" and is_opaque
