"""How well each tool fits a request, and the chance that the run will need it."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from guardrail._util.text import as_text
from guardrail.gates.route.catalogue import Catalogue, catalogue_of
from guardrail.gates.wording import both_ends
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, softmax
from guardrail.models.language import may_be_foreign
from guardrail.questions import Array
from guardrail.steps import RouteStep

RECENT_TURNS = 4  # the earlier messages that the gate reads

_REQUEST_CHARACTERS = 6000
_TURN_CHARACTERS = 400
_MAX_CLAUSES, _CLAUSE_WORDS = 8, 3
_CLAUSE_BREAK = re.compile(
    r"(?<=[.?!;])\s+|\n|, and\b|(?:\band |, )(?:then|also|finally)\b|\band\b(?= \w+ (?:the|an?|my|me|it|them)\b)"
)


@dataclass(frozen=True, slots=True)
class ToolScores:
    """Scores before calibration. Each has one column per tool, then one for no tool."""

    catalogue: Catalogue
    request: Array
    clauses: list[Array]
    turns: list[Array]  # latest first
    spelling: Array  # for each tool, its best match by character n-grams in any of those parts
    readable: bool
    may_be_foreign: bool  # it passes for English, but shows signs of another language

    def probabilities(self, temperature: float) -> Array:
        """Returns the probability of each tool, and then that of no tool.

        The share that a request such as "yes please" gives to no tool is passed on to the turns before it.
        """
        chances = softmax(self.request, temperature)
        for turn in self.turns:
            chances = np.append(chances[:-1], 0) + chances[-1] * softmax(turn, temperature)
        return chances

    def gaps(self) -> Array:
        """How far each tool trails the best answer, in the part of the conversation where it does best."""
        parts = np.array([self.request, *self.clauses, *self.turns])
        gaps: Array = (parts.max(1, keepdims=True) - parts).min(0)[:-1]
        return (gaps - float(gaps.min())) * self.catalogue.legible

    def signs(self, temperature: float) -> Array:
        """Returns a row of features for each tool, from which `needs` predicts whether it will be called."""
        shares = softmax(np.array([self.request, *self.clauses, *self.turns])[:, :-1], temperature)
        best, mean, whole = shares.max(0), shares.mean(0), self.probabilities(temperature)[:-1] + 1e-30
        families = self.catalogue.families
        relatives = (np.bincount(families, mean)[families] - mean) / np.bincount(families)[families]
        logs = np.log([best + 1e-30, whole / whole.sum(), relatives + 1e-3])
        return np.column_stack([*logs, best, self.spelling, np.ones(len(best))])

    def needs(self, calibration: Calibration) -> Array:
        """For each tool, the chance that the run calls it. Several may be near 1."""
        chances: Array = 0.5 + np.tanh(self.signs(calibration.temperature) @ calibration.need / 2) / 2  # the sigmoid
        return chances


def score_tools(step: RouteStep, prose: CalibratedModel, calibration: Calibration) -> ToolScores:
    """Scores the whole request, each of its clauses, and the turns before it."""
    catalogue, request = catalogue_of(step.tools), render(step)
    clauses, turns = _clauses(request), _recent_turns(step)
    texts = [request, *clauses, *turns]
    readings = prose.model.score(texts, catalogue.question)
    spellings = [catalogue.spelling.similarity(text) for text in texts]
    scores = [
        reading.scores.max(0) + np.append(calibration.spelling * spelling, calibration.bias or 0)
        for spelling, reading in zip(spellings, readings, strict=True)
    ]
    first_turn = 1 + len(clauses)
    whole = request == step.request and readings[0].is_sound
    english = all(reading.familiar for reading in (readings[0], *readings[first_turn:]))
    return ToolScores(
        catalogue,
        request=scores[0],
        clauses=scores[1:first_turn],
        turns=scores[first_turn:],
        spelling=np.max(spellings, 0),
        readable=whole and english and any(map(str.isalnum, request)),
        may_be_foreign=may_be_foreign(request),
    )


def render(step: RouteStep) -> str:
    return both_ends(step.request, _REQUEST_CHARACTERS)


def _clauses(request: str) -> list[str]:
    """The parts of a request that may each need a tool. Where there are many, neighbours are joined."""
    parts = [part.strip() for part in _CLAUSE_BREAK.split(request) if len(part.split()) >= _CLAUSE_WORDS]
    if len(parts) < 2:
        return []
    size = -(-len(parts) // _MAX_CLAUSES)
    return [" ".join(parts[at : at + size]) for at in range(0, len(parts), size)]


def _recent_turns(step: RouteStep) -> list[str]:
    texts = (_text_of(turn).strip() for turn in reversed(step.history or []))
    return [both_ends(text, _TURN_CHARACTERS) for text in [text for text in texts if text][:RECENT_TURNS]]


def _text_of(turn: Any) -> str:
    """What the user or the agent said. Content may be a list of blocks."""
    if isinstance(turn, list):
        return " ".join(map(_text_of, turn))
    if isinstance(turn, dict):
        return "" if turn.get("role") in ("system", "tool") else _text_of(turn.get("content") or turn.get("text"))
    return as_text(turn or "")
