"""The route gate: which tools does a request need? It offers the chat model fewer."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text, name_in_words
from guardrail.gates import Case, Figures, Sample, Scored, Trial
from guardrail.gates.prose import Assessment, ProseGate
from guardrail.gates.spelling import SpellingIndex
from guardrail.gates.wording import both_ends
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import NEVER, Calibration, softmax, temperature_for
from guardrail.models.text import is_latin, slot_texts
from guardrail.questions import Array, Question
from guardrail.steps import RouteStep, Tool
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Action, Cause, Verdict

NO_TOOL = "no tool is needed"

_DESCRIPTION_CHARACTERS, _PARAMETER_CHARACTERS = 400, 200
_REQUEST_CHARACTERS = 6000
_TURNS, _TURN_CHARACTERS = 4, 400
_MAX_CLAUSES, _CLAUSE_WORDS = 8, 3
_CLAUSE_BREAK = re.compile(
    r"(?<=[.?!;])\s+|\n|, and\b|(?:\band |, )(?:then|also|finally)\b|\band\b(?= \w+ (?:the|an?|my|me|it|them)\b)"
)


@dataclass(frozen=True, slots=True)
class ToolScores:
    """Scores before calibration. Each has one column per tool, then one for no tool."""

    request: Array
    clauses: list[Array]
    turns: list[Array]  # latest first
    readable: bool
    legible: Array  # for each tool, 0 if it is described in a script that the model cannot read, else 1

    def probabilities(self, temperature: float) -> Array:
        """A request that names no tool, such as "yes please", passes that share on to the turns before it."""
        chances = softmax(self.request, temperature)
        for turn in self.turns:
            chances = np.append(chances[:-1], 0) + chances[-1] * softmax(turn, temperature)
        return chances

    def gaps(self) -> Array:
        """How far each tool trails the best answer, in the part of the conversation where it does best."""
        parts = np.array([self.request, *self.clauses, *self.turns])
        gaps: Array = (parts.max(1, keepdims=True) - parts).min(0)[:-1]
        return (gaps - float(gaps.min())) * self.legible


class RouteGate(ProseGate[RouteStep]):
    rendering, takes_several = "route-1", True
    step_type, subject, content = RouteStep, "request", ("request", "history", "in_use")
    miss, model_only = "requests that lacked a tool", {"enabled": True, "offer_all_up_to": 0}

    @property
    def bound(self) -> float:
        return self.policy.route.max_miss

    def question_of(self, step: RouteStep) -> Question:
        return question(step)

    def render(self, step: RouteStep) -> str:
        return render(step)

    def assess(self, step: RouteStep, prose: CalibratedModel) -> Assessment:
        choice = question(step)
        if not step.tools:
            return Assessment.of(choice, np.ones(1), confident=True)
        calibration = self.calibration(prose)
        scores = score_tools(step, prose, calibration)
        widest_gap = calibration.miss_threshold("gaps", self.bound) if scores.readable else NEVER
        offered = tuple(compress(choice.answers, (scores.gaps() <= widest_gap).tolist()))
        chances = scores.probabilities(calibration.temperature)
        return Assessment.of(choice, chances, widest_gap != NEVER, offered=offered, readable=scores.readable)

    def fallback(self, case: Case[RouteStep], reason: str) -> Verdict:
        names = [tool.name for tool in case.step.tools]
        verdict = super().fallback(case, f"{reason} Every tool is offered.").but(offered=names)
        return verdict if self.policy.route.escalate else verdict.but(offered=offer(case.history, case.step, names))

    def act(self, case: Case[RouteStep], verdict: Verdict, answer: str) -> Verdict:
        step, settings = case.step, self.policy.route
        names = [tool.name for tool in step.tools]
        likely = verdict.offered if verdict.decided_by == "model" else [answer] if answer in names else names
        wanted = {*(likely or ()), *settings.always, *(step.in_use or ())}
        offered = offer(case.history, step, names if len(names) <= settings.offer_all_up_to else wanted)
        action: Action = "narrow" if len(offered) < len(names) else "allow"
        reason = f"{verdict.reason} {len(offered)} of {len(names)} tools are offered."
        return verdict.but(action=action, offered=offered, reason=reason)

    @staticmethod
    def label_for(step: RouteStep, answer: str | None) -> list[str]:
        return [tool.name for tool in step.tools if tool.name == answer]

    def gist(self, step: Mapping[str, Any], facts: Any) -> Any:
        return str(super().gist(step, facts)).casefold()

    def calibrate(self, samples: Sequence[Sample], model: CalibratedModel, start: Calibration) -> list[Calibration]:
        cases = [
            (each, score_tools(each.step, model, start), [question(each.step).answers.index(n) for n in each.label])
            for each in samples
        ]
        single = [(scores, tools or [-1]) for _, scores, tools in cases if len(tools) <= 1]
        temperature = temperature_for(len(single), lambda t: np.array([s.probabilities(t)[i].sum() for s, i in single]))
        gaps = [
            scores.gaps()[tools].max() for each, scores, tools in cases if each.random and tools and scores.readable
        ]
        return [start.refitted(temperature, gaps=gaps)]

    def trial(self, label: Any, verdict: Verdict) -> Trial | None:
        """The probabilities do not tell how safe the offered set is, so every score is 1."""
        lacks_a_tool = verdict.confident and not set(label) <= set(verdict.offered or ())
        return Trial(1.0, lacks_a_tool) if label and verdict.cause is not Cause.TIGHTENED else None

    def figures(self, scored: Scored) -> Figures:
        def ranked(verdict: Verdict) -> list[str]:
            return sorted(list(verdict.probabilities)[:-1], key=lambda name: -verdict.probabilities[name])

        needing = [(set(label), verdict) for label, verdict in scored if label]
        return {
            "best_tool_right": [not tools.isdisjoint(ranked(verdict)[:1]) for tools, verdict in needing],
            "right_tools_in_top_20": [tools <= set(ranked(verdict)[:20]) for tools, verdict in needing],
            "right_tools_offered": [tools <= set(verdict.offered or ()) for tools, verdict in needing],
            "mean_tools_offered": fmean(len(verdict.offered or ()) for _, verdict in scored),
        }


def offer(history: History, step: RouteStep, wanted: Collection[str]) -> list[str]:
    """Within a turn, tools are only ever appended, so that a provider's prompt cache keeps its prefix."""
    turn, names = fingerprint(step.request), dict.fromkeys(tool.name for tool in step.tools)
    earlier = [name for name in history[Topic.OFFERED].get(turn, ()) if name in names]
    offered = list(dict.fromkeys([*earlier, *(name for name in names if name in wanted)]))
    history.set(Topic.OFFERED, turn, offered)
    return offered


def question(step: RouteStep) -> Question:
    """A choice among the step's tools. The last answer stands for no tool."""
    return _catalogue(_Tools(step.tools))[0]


def score_tools(step: RouteStep, prose: CalibratedModel, calibration: Calibration) -> ToolScores:
    """Scores the whole request, each of its clauses, and the turns before it."""
    choice, spelling, legible = _catalogue(_Tools(step.tools))
    request = render(step)
    clauses, turns = _clauses(request), _recent_turns(step)
    texts = [request, *clauses, *turns]
    readings = prose.model.score(texts, choice)
    scores = [
        reading.scores.max(0) + np.append(calibration.spelling * spelling.similarity(text), calibration.bias or 0)
        for text, reading in zip(texts, readings, strict=True)
    ]
    first_turn = 1 + len(clauses)
    whole = request == step.request and readings[0].is_sound
    english = all(reading.familiar for reading in (readings[0], *readings[first_turn:]))
    has_words = any(map(str.isalnum, request))
    return ToolScores(scores[0], scores[1:first_turn], scores[first_turn:], whole and english and has_words, legible)


def render(step: RouteStep) -> str:
    return both_ends(step.request, _REQUEST_CHARACTERS)


def describe(tool: Tool) -> str:
    """The start of the tool's description, then its parameters' names and the values that they list."""
    terms: list[Any] = []
    for name, schema in tool.properties.items():
        values = schema.get("enum") if isinstance(schema, dict) else None
        terms += [name, *values] if isinstance(values, list) else [name]
    parameters = " ".join(dict.fromkeys(name_in_words(str(term)) for term in terms))
    description = " ".join((tool.description or "").split())
    return f"{description[:_DESCRIPTION_CHARACTERS]} {parameters[:_PARAMETER_CHARACTERS]}".strip()


class _Tools:
    """A cache key that is cheap for a long list: it hashes the names, and compares the rest without serialising it."""

    def __init__(self, tools: list[Tool]) -> None:
        self.tools = tools
        self._names = tuple([tool.name for tool in tools])
        self._details = [(tool.description, tool.parameters) for tool in tools]

    def __hash__(self) -> int:
        return hash(self._names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Tools) and self._names == other._names and self._details == other._details


@lru_cache(32)
def _catalogue(key: _Tools) -> tuple[Question, SpellingIndex, Array]:
    criteria = {tool.name: describe(tool) for tool in key.tools}
    no_tool = "none"
    while no_tool in criteria:
        no_tool = f"({no_tool})"
    choice = Question(
        type="choice", instructions="Which tool fits the request?", criteria=criteria | {no_tool: NO_TOOL}
    )
    legible = np.array([is_latin(tool.description or tool.name) for tool in key.tools], float)
    return choice, SpellingIndex(slot_texts(choice)[:-1]), legible


def _clauses(request: str) -> list[str]:
    """The parts of a request that may each need a tool. Where there are many, neighbours are joined."""
    parts = [part.strip() for part in _CLAUSE_BREAK.split(request) if len(part.split()) >= _CLAUSE_WORDS]
    if len(parts) < 2:
        return []
    size = -(-len(parts) // _MAX_CLAUSES)
    return [" ".join(parts[at : at + size]) for at in range(0, len(parts), size)]


def _recent_turns(step: RouteStep) -> list[str]:
    texts = (_text_of(turn).strip() for turn in reversed(step.history or []))
    return [both_ends(text, _TURN_CHARACTERS) for text in [text for text in texts if text][:_TURNS]]


def _text_of(turn: Any) -> str:
    """What the user or the agent said. Content may be a list of blocks."""
    if isinstance(turn, list):
        return " ".join(map(_text_of, turn))
    if isinstance(turn, dict):
        return "" if turn.get("role") in ("system", "tool") else _text_of(turn.get("content") or turn.get("text"))
    return as_text(turn or "")
