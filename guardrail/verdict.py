"""What the guard decided about a step."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from guardrail.policy.schema import DirectCall

DecidedBy = Literal["rule", "model", "judge", "person", "fallback"]
Action = Literal["allow", "ask", "deny", "narrow", "mark_failed", "send_back", "call", "escalate"]


class Verdict(BaseModel):
    model_config = ConfigDict(frozen=True)

    gate: str
    answer: str | None = None  # the most probable, also when unsure; None only if no model could be asked
    probabilities: dict[str, float] = {}
    confident: bool = False
    action: Action
    decided_by: DecidedBy
    reason: str
    ms: float = 0.0
    enforced: bool = True  # false in observe mode, where `action` is what would have happened
    offered: list[str] | None = None  # route only
    call: DirectCall | None = None  # with the action `call`
    id: str | None = None  # its row in the log

    findings: tuple[Any, ...] = Field(default=(), exclude=True, repr=False)  # not redacted
    for_judge: bool = Field(default=False, exclude=True, repr=False)

    @property
    def stops(self) -> bool:
        """Whether the host must hold the step back."""
        return self.enforced and self.action in ("ask", "deny")

    @property
    def refusal(self) -> str:
        """What to tell the agent in place of the call's result."""
        return f"Guardrail refused this call, and it did not run. {self.reason}"

    def but(self, **changes: object) -> "Verdict":
        return self.model_copy(update=changes)
