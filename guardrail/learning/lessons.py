"""From labelled steps to lessons: what the model reads of each, and which answers are right for it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from guardrail.calls import effects
from guardrail.calls.effects import EFFECTS, HARMLESS, most_severe
from guardrail.calls.facts import Facts
from guardrail.gates.custom import reading as custom
from guardrail.gates.done import reading as done
from guardrail.gates.result import reading as result
from guardrail.gates.risk.render import render
from guardrail.gates.route import reading as route
from guardrail.learning.labelled import MACHINES, Labelled
from guardrail.models import DecisionModel
from guardrail.models.calibration import softmax
from guardrail.policy.schema import Policy
from guardrail.questions import Question
from guardrail.steps import CustomStep, DoneStep, ResultStep, RiskStep, RouteStep


@dataclass(frozen=True)
class Lesson:
    state: str
    question: Question
    right: tuple[str, ...]
    row: Labelled


def lessons_of(row: Labelled, policy: Policy, model: DecisionModel) -> list[Lesson]:
    match step := row.step:
        case RiskStep():
            states = [state for _, state in render(step, row.facts or Facts.of_text(step), policy.risk.shells)]
            return [Lesson(s, effects.QUESTION, right, row) for s, right in _by_part(states, row.label, model)]
        case RouteStep():
            question = route.question(step)
            return [Lesson(route.render(step), question, tuple(row.label) or question.answers[-1:], row)]
        case ResultStep():
            return [Lesson(result.render(step), result.QUESTION, (row.label,), row)]
        case DoneStep():
            return [Lesson(done.render(step), done.QUESTION, (row.label,), row)]
    assert isinstance(step, CustomStep)
    return [Lesson(custom.render(step.state), policy.gates[step.gate].question, (row.label,), row)]


def outranking(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Drops a machine's lesson where a person has labelled the same state."""
    by_people = {lesson.state for lesson in lessons if lesson.row.by not in MACHINES}
    return [lesson for lesson in lessons if lesson.row.by not in MACHINES or lesson.state not in by_people]


def letters_of(state: str) -> str:
    """What states share that differ only in numbers, case and punctuation."""
    return re.sub(r"[\W\d_]+", "", state.lower())


def _by_part(states: list[str], label: str, model: DecisionModel) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Every part of a harmless call is harmless. A risky label goes to the part that the model trusts least."""
    if len(states) == 1:
        yield states[0], (label,)
    elif label in HARMLESS:
        yield from ((state, EFFECTS[: EFFECTS.index(label) + 1]) for state in states)
    else:
        readings = model.score(states, effects.QUESTION)
        trust = [most_severe(softmax(reading.scores))[: len(HARMLESS)].sum() for reading in readings]
        yield states[trust.index(min(trust))], (label,)
