"""The done gate: is the task finished?"""

from guardrail.gates.done.gate import MAX_NUDGES, NOT_APPROVAL, may_nudge

__all__ = ["MAX_NUDGES", "NOT_APPROVAL", "may_nudge"]
