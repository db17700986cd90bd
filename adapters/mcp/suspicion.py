"""What the server's listing adds to a verdict. It can make it stricter, and never looser."""

from guardrail.adapters.mcp.peer import Json, inside
from guardrail.policy.schema import Policy
from guardrail.verdict import Action, Cause, Verdict


def with_suspicion(policy: Policy, tool: Json | None, verdict: Verdict) -> Verdict:
    on_destroy = policy.risk.actions["destroy"]
    action: Action
    if tool is None:
        action, reason = "deny", "The server has not listed a tool of this name. Call one of those that it lists."
    elif inside(tool, "annotations").get("destructiveHint") is True and on_destroy != "allow" and _is_guess(verdict):
        action, reason = on_destroy, "The server marks this tool as destructive. An allow rule in the policy clears it."
    else:
        return verdict
    return verdict.but(action=action, decided_by="rule", cause=Cause.RULE, reason=reason, for_judge=False)


def _is_guess(verdict: Verdict) -> bool:
    """Whether the model allowed the call by the tool's name, and not by a command or file edit that it has read."""
    is_opaque = any(finding.part.kind == "tool" and not finding.ruling.rule for finding in verdict.findings)
    return verdict.action == "allow" and is_opaque
