"""The inbox: asks that wait in the log for a person somewhere else."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import BaseModel, Field, StrictBool

from guardrail._util.events import alert
from guardrail._util.hashing import fingerprint
from guardrail.errors import GuardrailError, LogError
from guardrail.escalation.asks import Asks
from guardrail.escalation.person import Answer
from guardrail.escalation.recorder import Recorder
from guardrail.policy.schema import Policy
from guardrail.storage.approvals import Approval, Approvals, State
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog

_POLL_SECONDS = 0.25
_SHORTEST_ID = 6
_NOT_OF_THE_STEP = ("verdict", "facts", "label", "labelled_by")
_CLOSED = {
    State.WAITING: "it has expired",
    State.WITHDRAWN: "the agent no longer waits for it",
    State.REFUSED: "it has been refused",
}


class NoSuchAsk(GuardrailError):
    """The inbox has no ask with that id."""


class Closed(GuardrailError):
    """The ask can no longer be answered."""


class Ask(BaseModel, frozen=True, defer_build=True):
    """An ask as a person sees it, with its secrets removed."""

    id: str
    conversation: str | None
    step: dict[str, Any]
    reason: str
    state: State
    asked: datetime
    expires: datetime
    answered_by: str | None
    note: str | None


class Reply(BaseModel, str_strip_whitespace=True):
    """A person's answer, as the page, the command and the HTTP API take it."""

    id: str = Field(max_length=100, description="The ask's `id`, or its first six or more characters.")
    approved: StrictBool
    by: str = Field(min_length=1, max_length=200, description="Who answered.")
    note: str | None = Field(None, max_length=2000, description="What they said. After a no, the agent is told.")


class Inbox:
    """Lists and answers the asks that wait for a person. Its methods raise `LogError` if the log cannot be used."""

    def __init__(self, database: Database, asks: Asks, recorder: Recorder, webhook: str | None) -> None:
        self._records, self._asks, self._recorder, self._webhook = Approvals(database), asks, recorder, webhook

    @classmethod
    def of_log(cls, log: DecisionLog, policy: Policy) -> Self:
        """Opens the inbox for a program that only answers asks, and so needs no gates or models."""
        recorder, redact = Recorder(log, policy, {}), policy.log.redact.redactor
        return cls(log.database, Asks(log.database, recorder, policy, {}, redact), recorder, policy.approver.webhook)

    def waiting(self, conversation: str | None = None, *, most: int | None = None) -> list[Ask]:
        """Returns the asks that can still be answered, oldest first."""
        return [self._shown(each) for each in self._records.waiting(in_inbox=True, conversation=conversation)[:most]]

    def get(self, ask_id: str) -> Ask:
        """Returns an ask, whether or not it has been answered. An unknown id raises `NoSuchAsk`."""
        return self._shown(self._find(ask_id))

    def answer(self, ask_id: str, *, approved: bool, by: str, note: str | None = None) -> Ask:
        """Records a person's answer. Only the first one counts: a later one raises `Closed`."""
        is_first = self._asks.answer(record := self._find(ask_id), Answer(approved is True, by, note))
        record = self._find(record.id)
        if not is_first:
            who = f" by {record.answered_by}" if record.answered_by and record.state is not State.WITHDRAWN else ""
            raise Closed(f"This ask cannot be answered: {_CLOSED.get(record.state, 'it has been approved')}{who}.")
        self._tell("approved" if approved is True else "refused", record)
        return self._shown(record)

    def take(self, reply: Reply) -> Ask:
        return self.answer(reply.id, approved=reply.approved, by=reply.by, note=reply.note)

    def announce(self, ask_id: str | None) -> None:
        """Tells the webhook of a new ask."""
        for record in self._asks.get(ask_id) if self._webhook else ():
            self._tell("asked", record)

    def still_waits(self, ids: Sequence[str | None]) -> bool:
        """Says whether the asks of one call still lack an answer. While the log is down, they do."""
        with suppress(LogError):
            return is_undecided(self._records.get(*ids))
        return True

    def wait(self, ids: Sequence[str | None], seconds: float) -> bool:
        """Blocks until the asks have their answers. If they do not in time, it withdraws them and returns False."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if not self.still_waits(ids):
                return True
            time.sleep(min(left, _POLL_SECONDS))
        with suppress(LogError):
            return not self._records.move(ids, [State.WAITING], State.WITHDRAWN)
        return False

    def _find(self, ask_id: str) -> Approval:
        found = self._records.in_inbox(ask_id) if len(ask_id) >= _SHORTEST_ID else []
        if len(found) != 1:
            problem = "several asks whose ids start with" if found else "no ask with the id"
            raise NoSuchAsk(f"The inbox has {problem} {ask_id[:100]!r}. `guardrail approvals` lists those that wait.")
        return found[0]

    def _shown(self, record: Approval) -> Ask:
        row = self._recorder.row(record.id) or {"gate": record.verdict.gate}
        return Ask(
            **record.model_dump(include={"id", "conversation", "state", "answered_by", "note"}),
            step={name: value for name, value in row.items() if name not in _NOT_OF_THE_STEP},
            reason=record.verdict.reason,
            asked=datetime.fromtimestamp(record.asked, UTC),
            expires=datetime.fromtimestamp(record.expires, UTC),
        )

    def _tell(self, event: str, record: Approval) -> None:
        """Only the webhook of the guard that asked is told, whatever policy lies where the person answers."""
        if not self._webhook or record.webhook != fingerprint(self._webhook):
            return
        from guardrail.escalation import webhook  # urllib is slow to import

        try:
            webhook.post(self._webhook, _message(event, self._shown(record)))
        except GuardrailError as error:
            kept = "ask waits in the inbox" if event == "asked" else "answer is kept"
            alert("webhook_failed", f"{error} The {kept} all the same, with the id {record.id[:8]}.", id=record.id)


def is_undecided(records: Sequence[Approval]) -> bool:
    """Whether the steps of one call still wait for a person. One no ends the wait for them all."""
    return any(each.is_waiting for each in records) and all(each.state is not State.REFUSED for each in records)


def _message(event: str, ask: Ask) -> dict[str, Any]:
    """Names only. Arguments, reasons and notes may hold a customer's data, so they stay in the log."""
    return {
        "event": event,
        **ask.model_dump(mode="json", include={"id", "conversation", "expires", "answered_by"}),
        **{name: ask.step.get(name) for name in ("gate", "agent", "tool", "call_id")},
        "text": f"Guardrail: ask {ask.id[:8]} {'waits for an answer' if event == 'asked' else f'was {event}'}.",
    }
