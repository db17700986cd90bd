"""Deciding in a host that pauses in the middle of a hook, and resumes by running that hook again from its start."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from pydantic import BaseModel

from guardrail.escalation.person import Answer
from guardrail.session.admission import Admission, weightiest
from guardrail.storage.approvals import Approval
from guardrail.verdict import Cause, DirectCall, Verdict

Instead = Callable[[Admission, DirectCall], Admission]  # the admission, still undecided, of another call in its place

_UNCLEAR = "The reply to the pause was not approve, reject or an edit of a call."


class Pause(Protocol):
    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """Does the work the first time, and gives its JSON result again on every resume."""

    def ask(self, admission: Admission) -> Answer | DirectCall | None:
        """Pauses the first time. Then gives the person's answer, their edit of the call, or None if it is unclear."""


class _Saved(BaseModel, defer_build=True):
    """An admission as the host keeps it. With it, a process that has another log can resume too."""

    instead: DirectCall | None
    verdicts: list[Verdict]
    records: list[Approval]  # none if it was refused


def decide(admission: Admission, instead: Instead | None) -> tuple[Admission, DirectCall | None]:
    """Where the host can make a gate's direct call in place of the agent's, that one is decided and returned too."""
    decided = admission.decide()
    if instead and decided.verdict.stops and (direct := decided.verdict.call):
        return replace(instead(admission, direct), is_direct=True).decide(), direct
    return decided, None


def decide_through(pause: Pause, batch: Sequence[Admission], instead: Instead | None = None) -> list[Admission]:
    """No yes is used until every ask of the batch has its answer, since each further pause runs all this again."""
    fresh: list[Admission] = []

    def begin() -> list[dict[str, Any]]:
        decided = [decide(admission, instead) for admission in batch]
        fresh.extend(admission for admission, _ in decided)
        if any(admission.waits for admission in fresh):
            for admission in fresh:
                admission.hold()
        return [_save(*pair).model_dump(mode="json") for pair in decided]

    saved = [_Saved.model_validate(each) for each in pause.once("guardrail_verdicts", begin)]
    if fresh and not any(admission.waits for admission in fresh):
        return fresh
    batch = fresh or [_load(admission, each, instead) for admission, each in zip(batch, saved, strict=True)]
    replies = [_reply(pause, admission, is_new=bool(fresh)) if admission.waits else None for admission in batch]
    if any(admission.waits for admission in batch):
        batch[0].guard.asks.restore([record for each in saved for record in each.records])
    return [_finish(*each, instead) for each in zip(batch, saved, replies, strict=True)]


def _save(admission: Admission, instead: DirectCall | None) -> _Saved:
    is_refused = not admission.waits and any(verdict.stops for verdict in admission.verdicts)
    verdicts = [verdict.but(call=None) if admission.call else verdict for verdict in admission.verdicts]
    return _Saved(instead=instead, verdicts=verdicts, records=[] if is_refused else admission.records())


def _load(admission: Admission, saved: _Saved, instead: Instead | None) -> Admission:
    if instead and saved.instead:
        admission = replace(instead(admission, saved.instead), is_direct=True)
    return replace(admission, verdicts=saved.verdicts)


def _reply(pause: Pause, admission: Admission, *, is_new: bool) -> Answer | DirectCall | Cause | None:
    """A reply that is there before its ask was put was given to something else."""
    if admission.guard.approver == "inbox":
        return _until_answered(pause, admission)
    reply = pause.ask(admission)
    if is_new:
        admission.withdraw()
        return Cause.OTHER_STEP
    return reply


def _until_answered(pause: Pause, admission: Admission) -> Answer | None:
    """A resume only looks into the inbox, and pauses again if the answer is not there. A host's no counts."""

    def still_waits() -> bool:
        return admission.guard.inbox.still_waits(admission.ask_ids)

    while not isinstance(reply := pause.ask(admission), Answer) or reply.approved:
        if not pause.once("guardrail_inbox", still_waits):
            return None
    return reply


def _finish(
    admission: Admission, saved: _Saved, reply: Answer | DirectCall | Cause | None, instead: Instead | None
) -> Admission:
    if not saved.records:
        return admission
    guard, was_waiting = admission.guard, admission.waits
    if isinstance(reply, Cause):
        return replace(admission, verdicts=[guard.asks.turn_away(admission.cases[-1], reply)])
    held = guard.asks.get(*(record.id for record in saved.records)) or (saved.records if was_waiting else [])
    if isinstance(reply, DirectCall) and instead:
        edited = instead(admission, reply).replacing(held[0], Answer(approved=True))
        admission.withdraw()
        return edited
    resumed = admission.resume(held, reply if isinstance(reply, Answer) else None)
    if resumed.waits and (verdict := weightiest(resumed.verdicts)):  # the host's queue of answers allows no new pause
        resumed.withdraw()
        reason = f"{verdict.reason} {_UNCLEAR}" if was_waiting else verdict.reason
        return replace(resumed, verdicts=[verdict.but(action="deny", reason=reason)])
    return resumed
