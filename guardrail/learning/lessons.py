"""From labelled steps to lessons: what the model reads of each, and which answers are right for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from guardrail.gates import Gate
from guardrail.learning.labelled import MACHINES, Labelled
from guardrail.models import DecisionModel
from guardrail.questions import Question


@dataclass(frozen=True)
class Lesson:
    state: str
    question: Question
    right: tuple[str, ...]
    row: Labelled


def lessons_of(row: Labelled, gate: Gate[Any], model: DecisionModel) -> list[Lesson]:
    return [Lesson(state, gate.question_of(row.step), right, row) for state, right in gate.lessons(row, model)]


def outranking(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Returns the lessons, without a machine's lesson on any state that a person has labelled too."""
    by_people = {lesson.state for lesson in lessons if lesson.row.by not in MACHINES}
    return [lesson for lesson in lessons if lesson.row.by not in MACHINES or lesson.state not in by_people]


def letters_of(state: str) -> str:
    """The state without numbers, case and punctuation, by which near-duplicates are found."""
    return re.sub(r"[\W\d_]+", "", state.lower())
