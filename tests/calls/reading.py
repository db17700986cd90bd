"""Takes calls apart for the tests beside this file. No command is run."""

from guardrail.calls.facts import Facts
from guardrail.calls.tools import parts_of
from guardrail.steps import parse_step


def parts_in(step):
    step = parse_step(step)
    return parts_of(step, Facts.of_text(step), {})


def lines(step):
    """The parts as text, without a tool's own part. An unreadable one is `unread`."""
    return ["unread" if part.unread else str(part) for part in parts_in(step) if part.kind != "tool"]
