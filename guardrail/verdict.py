"""What the guard decided about a step."""

from enum import StrEnum
from typing import Any, Literal, TypedDict, Unpack

from pydantic import BaseModel, ConfigDict, Field

DecidedBy = Literal["rule", "model", "judge", "person", "fallback"]
Action = Literal["allow", "ask", "deny", "narrow", "mark_failed", "send_back", "call", "escalate"]


class Cause(StrEnum):
    """Why a verdict came about. It stays as it is when the judge or a person then answers."""

    MODEL = "model"  # the model was confident
    DOUBT = "doubt"  # it was not
    TIGHTENED = "tightened"  # it would have been, but audits have raised its threshold
    UNREADABLE = "unreadable"  # the step, or code that it runs, cannot be read
    FAULT = "fault"  # a model, the log or the guard itself failed or timed out
    RULE = "rule"  # a rule or a setting of the policy
    LIMIT = "limit"  # a rule's limit is used up
    REPEAT = "repeat"  # the same call has just run, or keeps failing
    LOSS = "loss"  # it would lose content that nothing can restore
    NO_COPY = "no_copy"  # the copy that makes it recoverable cannot be kept
    SECRET = "secret"  # it would show or move a known secret
    PRODUCTION = "production"  # it would change something in production
    GUARD = "guard"  # it would change the guard itself
    REFUSED = "refused"  # a person has said no to it before
    APPROVED = "approved"  # a person has approved a call that covers it
    ASKED = "asked"  # the user's own words ask for it
    OTHER_STEP = "other_step"  # the answer was given to an ask about another step
    USED = "used"  # the approval has been used
    EXPIRED = "expired"  # the ask has expired or been withdrawn


class DirectCall(BaseModel):
    """A tool call that a gate makes in place of the chat model."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    call: str
    arguments: dict[str, Any] = Field({}, description="A value of `$state` is replaced by the gate's state.")


class Changes(TypedDict, total=False):
    """The fields that `Verdict.but` can change."""

    answer: str | None
    probabilities: dict[str, float]
    confident: bool
    action: Action
    decided_by: DecidedBy
    cause: Cause
    reason: str
    message: str | None
    ms: float
    enforced: bool
    offered: list[str] | None
    call: DirectCall | None
    id: str | None
    findings: tuple[Any, ...]
    for_judge: bool


class Verdict(BaseModel):
    """What the guard decided about one step. Test `stops`, and give the agent `refusal` if it is true."""

    model_config = ConfigDict(frozen=True)

    gate: str
    answer: str | None = None  # the most probable, also when unsure; None only if no model could be asked
    probabilities: dict[str, float] = {}
    confident: bool = False
    action: Action
    decided_by: DecidedBy
    cause: Cause = Cause.FAULT
    reason: str  # for the agent and the approver
    message: str | None = None  # of an ask or a deny: what the policy would have the user see
    ms: float = 0.0
    enforced: bool = True  # false in observe mode, where `action` is what would have happened
    offered: list[str] | None = None  # route only
    call: DirectCall | None = None  # with the action `call`
    id: str | None = None  # its row in the log

    findings: tuple[Any, ...] = Field(default=(), exclude=True, repr=False)  # the gate's own details, not redacted
    for_judge: bool = Field(default=False, exclude=True, repr=False)

    @property
    def stops(self) -> bool:
        """Whether the host must hold the step back."""
        return self.enforced and self.action in ("ask", "deny")

    @property
    def asks(self) -> bool:
        """Whether a person's yes would let the step go on."""
        return self.enforced and self.action == "ask"

    @property
    def refusal(self) -> str:
        """What to tell the agent in place of the call's result."""
        if self.cause is Cause.USED:
            return f"Guardrail did not run this call a second time. {self.reason}"
        return f"Guardrail refused this call, and it did not run. {self.reason}"

    def but(self, **changes: Unpack[Changes]) -> "Verdict":
        """Returns a copy with those fields changed."""
        return self.model_copy(update=changes)
