"""The tools to show the chat model."""

from collections.abc import Collection
from dataclasses import dataclass

from guardrail.decider import Decider
from guardrail.steps import RouteStep
from guardrail.verdict import Verdict

SHOW_ALL_TOOLS = "show_all_tools"


def show_all_tools() -> str:
    """Some tools are hidden. Call this to see them all, if none of those that you have fits the task."""
    return "All tools are now available."


@dataclass(frozen=True)
class Offer:
    """The tools to show the chat model. While any are hidden, it needs `show_all_tools` too."""

    guard: Decider
    step: RouteStep
    verdict: Verdict

    @property
    def hidden(self) -> set[str]:
        return self._left_out if self.verdict.enforced else set()

    def note_calls(self, called: Collection[str]) -> None:
        """Logs a miss if the chat model has called a tool that was left out, or asked for them all."""
        if self._left_out and SHOW_ALL_TOOLS in called:
            self.guard.record_miss(self.step, self.verdict, None)
        elif not self._left_out.isdisjoint(called):
            self.guard.record_miss(self.step, self.verdict, sorted(t.name for t in self.step.tools if t.name in called))

    @property
    def _left_out(self) -> set[str]:
        return {tool.name for tool in self.step.tools} - set(self.verdict.offered or ())
