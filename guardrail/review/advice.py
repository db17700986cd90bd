"""The step that would keep a call from interrupting again."""

from dataclasses import dataclass
from typing import Literal

from guardrail.calls.effects import HARMLESS
from guardrail.errors import GuardrailError
from guardrail.learning.allowing import Places
from guardrail.learning.call_rules import has_grave_stop
from guardrail.storage.log import Row
from guardrail.storage.traffic import Stops
from guardrail.verdict import Cause

_BY_CAUSE: dict[str | None, str] = {  # these depend on the conversation, so deciding the call alone would not show them
    Cause.REPEAT: "It repeated an earlier call. If repeats are fine, give its allow rule `repeats: true`.",
    Cause.LIMIT: "It was past a rule's `limit` or `budget`. Raise that in the policy, if it is too low.",
    Cause.NO_COPY: "No copy could be kept of what it changes. Raise `copies.max_mb`, or free some disk space.",
    Cause.OTHER_STEP: "Its host resumed with another call than the one that was approved. No rule changes that.",
    Cause.USED: "Its host resumed the same approval twice. No rule changes that.",
    Cause.EXPIRED: "The answer came too late. Raise `approver.expires` in the policy.",
}


@dataclass(frozen=True)
class Advice:
    text: str
    step: Literal["allow", "label", "train"] | None = None  # a rule would do for the last two as well


def advice_on(row: Row, stops: Stops, places: Places) -> Advice:
    """`row` is the newest in which the call was stopped. It is decided again, under today's policy and model."""
    logged = row["verdict"]
    if stops.was_refused:
        return Advice("A person has refused it, so it should go on asking. A deny rule would spare the question.")
    if text := _BY_CAUSE.get(logged["cause"]):
        return Advice(text)
    try:
        call = places.call(row)
        if (verdict := call.verdict()).action == "allow":
            return Advice("Nothing to do: today's policy and model allow it.")
        if verdict.cause is Cause.FAULT:
            return Advice(f"The guard cannot judge it. {verdict.reason}")
        if verdict.action == "deny":
            return Advice(verdict.reason)
        call.rules_to_allow(verdict)
    except GuardrailError as error:
        return Advice(str(error))
    command = f"`guardrail allow {logged['id'][:8]}`"
    if row.get("labelled_by") == "person":
        if row["label"] in HARMLESS and verdict.decided_by != "rule":
            return Advice(f"You have labelled it harmless, so train on that. Or add a rule: {command}.", "train")
    elif verdict.cause in (Cause.DOUBT, Cause.TIGHTENED):
        return Advice(f"If it is harmless, label it and train. Or add a rule: {command}.", "label")
    if not has_grave_stop(verdict):
        return Advice(f"Add an allow rule: {command}.", "allow")
    if stops.approved:
        return Advice(f"It may do lasting harm. If you are sure, allow it word for word: {command}.", "allow")
    return Advice("It may do lasting harm, and nobody has approved it, so it should go on asking.")
