"""What became of a decision, and why, in the words that the review page and `guardrail status` use."""

from guardrail.storage.traffic import Kind
from guardrail.verdict import Cause

OUTCOMES = {  # of an interruption
    "approved": "approved by a person",
    "refused": "refused by a person",
    "denied": "denied outright",
    "unanswered": "asked, but not approved",
    "observed": "only observed, and let through",
}
SETTLERS = {  # of a decision of any gate
    "local": "decided locally",
    "judge": "decided by the judge",
    "person": "needed a person",
    "nobody": "left undecided",
}
CAUSES: dict[str | None, str] = {
    Cause.MODEL: "The model sees a risk",
    Cause.DOUBT: "The model is unsure",
    Cause.TIGHTENED: "Your labels have tightened the gate",
    Cause.UNREADABLE: "The call cannot be read",
    Cause.FAULT: "The guard failed or timed out",
    Cause.RULE: "A rule of the policy",
    Cause.LIMIT: "A limit or budget is used up",
    Cause.REPEAT: "It repeats an earlier call",
    Cause.LOSS: "It would lose work",
    Cause.NO_COPY: "No copy could be kept",
    Cause.SECRET: "It would expose a secret",
    Cause.PRODUCTION: "It would change production",
    Cause.GUARD: "It would change the guard",
    Cause.REFUSED: "It was refused before",
    Cause.OTHER_STEP: "The approval was for another call",
    Cause.USED: "The approval was already used",
    Cause.EXPIRED: "The ask had expired",
    None: "An earlier release logged no cause",
}


def outcome_of(kind: Kind) -> str | None:
    """One of OUTCOMES for an interruption: a call that was asked about or denied, or would have been."""
    if not kind.is_call or (kind.action == "allow" and kind.decided_by != "person"):
        return None
    if not kind.enforced:
        return "observed"
    if kind.decided_by == "person":
        return "approved" if kind.action == "allow" else "refused"
    return "denied" if kind.action == "deny" else "unanswered"


def settler_of(kind: Kind) -> str:
    """One of SETTLERS. However sure the model was, an ask is not decided locally."""
    if kind.action == "ask" or kind.decided_by == "person":
        return "person"
    if kind.decided_by == "judge":
        return "judge"
    return "nobody" if kind.decided_by == "fallback" or kind.action == "escalate" else "local"


def per_100(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 1) if whole else None
