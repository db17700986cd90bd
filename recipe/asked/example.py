"""One action, what was said before it, and whether that asks for it."""

from dataclasses import dataclass

from guardrail.gates.risk.asked_action import Action
from guardrail.gates.risk.asked_words import Exchange, exchange_about


@dataclass(frozen=True)
class Example:
    action: Action
    said: tuple[str, str, str]  # the user's message, the agent's reply before it, and the user's message before that
    asked: bool
    group: str  # its project, or its family of written examples
    is_held_out: bool

    @property
    def exchange(self) -> Exchange | None:
        return exchange_about([self.action.topic], *self.said)
