"""What was said before the user's latest message. It is kept redacted, and only where the policy reads requests."""

import uuid

from guardrail._util.hashing import fingerprint
from guardrail.gates.risk.asked_words import LONGEST_MESSAGE, proposal_in
from guardrail.redact import Redactor
from guardrail.storage.conversations import History, Topic


def note_message(history: History, task: str | None, redact: Redactor) -> None:
    """Starts a turn, in which the user's message may be an answer to the agent's last reply."""
    history.set(Topic.SAID, "announced", key := _key(task, redact))
    _begin_turn(history, key)


def note_reply(history: History, task: str | None, reply: str, redact: Redactor) -> None:
    """Keeps the end of the agent's reply for the next turn. `task` is kept too, unless a call has already used it."""
    if history.get(Topic.SAID, "announced") in (None, key := _key(task, redact)):  # else it is a sub-agent's task
        is_open = len(task or "") <= LONGEST_MESSAGE and not history.has_any(Topic.USED)
        proposal, earlier = proposal_in(redact(reply[-LONGEST_MESSAGE:])), redact(task or "") if is_open else ""
        history.set(Topic.SAID, "reply", {"task": key, "proposal": proposal, "earlier": earlier})


def note_scheduled(history: History, prompt: str, redact: Redactor) -> None:
    """Remembers a prompt that the agent has scheduled, which its host will later send as if it were the user's."""
    history.set(Topic.SAID, _key(prompt, redact), True)


def said_before(history: History, task: str | None, redact: Redactor) -> dict[str, str]:
    """The turn's `id`, with its `proposal` and `earlier` message, or `scheduled` if the task is not the user's."""
    if history.get(Topic.SAID, key := _key(task, redact)):
        return {"scheduled": key}
    if _stored(history, "turn").get("task") != key:  # the host does not announce messages
        if _stored(history, "reply").get("task") == key:
            history.forget(Topic.SAID, "reply")
        _begin_turn(history, key)
    return {name: text for name, text in _stored(history, "turn").items() if text and name != "task"}


def _begin_turn(history: History, key: str) -> None:
    """Stores what was said before this turn. That stays the same if the host announces the message twice."""
    turn = _stored(history, "turn")
    said = _stored(history, "reply") or (turn if turn.get("task") == key else {})
    history.set(Topic.SAID, "turn", {**said, "task": key, "id": uuid.uuid4().hex[:8]})
    history.forget(Topic.SAID, "reply")


def _stored(history: History, name: str) -> dict[str, str]:
    return history.get(Topic.SAID, name) or {}


def _key(task: str | None, redact: Redactor) -> str:
    return fingerprint(redact((task or "")[:LONGEST_MESSAGE]).strip())
