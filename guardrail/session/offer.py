"""The tools to show the chat model, and the two with which it gets more."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from guardrail._util.text import as_text, name_in_words, shorten
from guardrail.decider import Decider
from guardrail.gates.route import ranked
from guardrail.gates.route.cut import FOUND
from guardrail.models.text import is_latin
from guardrail.steps import RouteStep, Tool
from guardrail.verdict import Cause, Verdict

FETCH_TOOLS, SHOW_ALL_TOOLS = "fetch_hidden_tools", "show_all_tools"
WAYS_OUT = (FETCH_TOOLS, SHOW_ALL_TOOLS)

_HOW_TO_FETCH = "Give `names` as a list of tools' names, or `need` as text."


def show_all_tools() -> str:
    """Shows every hidden tool, which is costly. Use it only after fetch_hidden_tools has found none that fits."""
    return "All tools are now available."


class _Wanted(BaseModel, defer_build=True):
    names: list[str] | str | None = None
    need: str | None = None


def fetch_tool(listing: str) -> Tool:
    """The listing goes in a parameter, because providers limit the length of a tool's own description."""
    return Tool(
        name=FETCH_TOOLS,
        description=(
            "Most of your tools are hidden. Before you give up or make do with a poor fit, "
            "fetch all that the task needs in one call: by name, or else by need."
        ),
        parameters={
            "type": "object",
            "properties": {
                "names": {"type": "array", "items": {"type": "string"}, "description": f"Any of: {listing}"},
                "need": {"type": "string", "description": "What the tool should do, in English"},
            },
        },
    )


@dataclass(frozen=True)
class Offer:
    """The tools to show the chat model: `ways_out`, then those in `shown`."""

    guard: Decider
    step: RouteStep
    verdict: Verdict
    added: list[str] = field(default_factory=list)  # by misses, since the turn began

    @classmethod
    def without_request(cls, guard: Decider, step: RouteStep, added: list[str]) -> Self:
        """Offers only the tools of `route.always`, and those that have been added. The model is not asked."""
        offered = [tool.name for tool in step.tools if tool.name in guard.policy.route.always]
        verdict = Verdict(
            gate="route", action="narrow", decided_by="rule", cause=Cause.RULE, reason="", offered=offered
        )
        return cls(guard, step, verdict, added)

    @property
    def shown(self) -> list[str]:
        """The names of the tools to show. Within a turn the list only grows at its end, to keep prompt caches valid."""
        return self._offered if self.verdict.enforced else self._names

    @property
    def hidden(self) -> set[str]:
        """The names of the tools that are left out."""
        return set(self._names) - set(self.shown)

    @property
    def ways_out(self) -> list[Tool]:
        """The definitions of `fetch_hidden_tools` and `show_all_tools`, unless the chat model has no use for them.

        The former names the shown tools too, and so stays the same as tools are fetched.
        """
        has_used_one = self.added or not set(WAYS_OUT).isdisjoint(self.step.in_use or ())
        if not (self.verdict.enforced and (self.hidden or has_used_one)):
            return []
        no_parameters = {"type": "object", "properties": {}}
        last_resort = Tool(name=SHOW_ALL_TOOLS, description=show_all_tools.__doc__, parameters=no_parameters)
        return [fetch_tool(" ".join(self._names)), last_resort]

    def note_calls(self, called: Collection[str]) -> None:
        """Logs a miss if the chat model has called a tool that was left out, or asked for them all."""
        left_out = set(self._names) - set(self._offered)
        if left_out and SHOW_ALL_TOOLS in called:
            self._add(self._names)
        elif not left_out.isdisjoint(called):
            self._add(sorted(set(self._names) & set(called)), is_label=True)

    def fetch(self, arguments: Any) -> str:
        """Answers a call to `fetch_hidden_tools`, whose arguments are a dict or JSON. What it finds is then shown."""
        try:
            wanted = _Wanted.model_validate_json(as_text(arguments))
        except ValidationError:
            return _HOW_TO_FETCH
        asked = [wanted.names] if isinstance(wanted.names, str) else wanted.names or []
        matches = self._match(asked)
        named = [name for names in matches.values() for name in names]
        unknown = [name for name, names in matches.items() if not names]
        need = " ".join([wanted.need or "", *map(name_in_words, unknown)]).strip()  # a guessed name says what is needed
        if not (named or need):
            return _HOW_TO_FETCH
        found = list(dict.fromkeys([*named, *(self._search(need, self.hidden - set(named)) if need else ())]))
        if not self.hidden.isdisjoint(found):
            self._add(found, is_label=not need)
        missing = f"There is no tool {shorten(', '.join(unknown), 200)}. " if unknown else ""
        return missing + (f"You can now call: {', '.join(found)}." if self.hidden else show_all_tools())

    def _match(self, asked: list[str]) -> dict[str, list[str]]:
        """For each name, that tool; or else those that differ from it only in case and separators."""
        words = {name: name_in_words(name) for name in self._names}
        return {
            given: [given] if given in words else [name for name in words if words[name] == in_words]
            for given, in_words in zip(asked, map(name_in_words, asked), strict=True)
        }

    def _search(self, need: str, among: set[str]) -> list[str]:
        """The best matches. Where the model cannot tell, as in another language, they are all of them."""
        verdict = self.guard.rehearse(self.step.model_copy(update={"request": need, "history": None}))
        if verdict.confident or (verdict.cause is Cause.UNREADABLE and self._is_jargon(need)):
            return [name for name in ranked(verdict) if name in among][:FOUND]
        return [name for name in self._names if name in among]

    def _is_jargon(self, need: str) -> bool:
        """Whether one tool's name and description hold every word. Terms such as "postgres query" look foreign."""
        words = name_in_words(need).split()
        texts = (f"{tool.name} {tool.description or ''}".lower() for tool in self.step.tools)
        return bool(words) and is_latin(need) and any(all(word in text for word in words) for text in texts)

    def _add(self, names: list[str], *, is_label: bool = False) -> None:
        """Only tools that the agent has picked itself label the step."""
        if self.verdict.id:
            self.guard.record_miss(self.step, self.verdict, names, is_label=is_label)
        new = set(names) - set(self._offered)
        self.added.extend(name for name in self._names if name in new)

    @property
    def _names(self) -> list[str]:
        return [tool.name for tool in self.step.tools]

    @property
    def _offered(self) -> list[str]:
        names = set(self._names)
        return list(dict.fromkeys([*(self.verdict.offered or ()), *(name for name in self.added if name in names)]))
