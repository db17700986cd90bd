"""What the risk gate keeps of the user's messages. It keeps only what the policy reads."""

from typing import cast

from guardrail.gates.risk.asked_memory import note_message
from guardrail.gates.risk.recall import note_values
from guardrail.policy.mentions import is_plain_yes
from guardrail.policy.schema import Risk
from guardrail.redact import Redactor
from guardrail.storage.conversations import History, Topic
from guardrail.storage.ledger import Ledger


def start_turn(settings: Risk, task: str | None, history: History, ledger: Ledger, redact: Redactor) -> None:
    earlier_task(settings, task, history, redact)
    if settings.reads_requests:
        note_message(history, task, redact)
    if settings.sources:
        history.set(Topic.TASK, "announced", True)
        note_values(settings, ledger, history, task)


def earlier_task(settings: Risk, task: str | None, history: History, redact: Redactor) -> str | None:
    """If `task` is a plain yes, returns the request before it. Any other task is stored as the latest request."""
    if task and settings.reads_task:
        if is_plain_yes(task):
            return cast(str | None, history.get(Topic.TASK, "request"))
        history.set(Topic.TASK, "request", redact(task))
    return None
