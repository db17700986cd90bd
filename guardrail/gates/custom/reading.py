"""The user's own questions."""

from functools import lru_cache
from typing import Any

from guardrail._util.text import as_text
from guardrail.gates.prose.assessment import Assessment, Evidence, from_threshold
from guardrail.gates.prose.spelling import SpellingIndex
from guardrail.models import Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.models.text import slot_texts
from guardrail.questions import Array, Question

RENDERING = "custom-1"


def assess(
    state: Any, question: Question, prose: CalibratedModel, max_error: float, threshold: float | None
) -> Assessment:
    """Confident from `threshold` where there is one, else within `max_error` where the question is calibrated."""
    calibration = calibration_for(question, prose)
    bar = calibration.error_threshold(max_error) if threshold is None else threshold
    return from_threshold(question, weigh(state, question, prose, calibration), calibration.temperature, bar)


def calibration_for(question: Question, prose: CalibratedModel) -> Calibration:
    calibrations = prose.calibrations
    return calibrations.get(question, RENDERING) or calibrations.get(None, unseen_rendering(question)) or Calibration()


def weigh(state: Any, question: Question, prose: CalibratedModel, calibration: Calibration) -> Evidence:
    text = render(state)
    [reading] = prose.model.score([text], question)
    readable = reading.is_sound and any(map(str.isalnum, text))
    return Evidence(pooled(text, reading, question, calibration), readable, reading.doubt)


def pooled(text: str, reading: Reading, question: Question, calibration: Calibration) -> Array:
    scores: Array = reading.scores.mean(0)
    if calibration.spelling:
        scores = scores + calibration.spelling * _spelling(tuple(question.descriptions.items())).similarity(text)
    return scores


def render(state: Any) -> str:
    return "" if state is None else as_text(state)


def unseen_rendering(question: Question) -> str:
    """Names the entry that holds the temperature, and no scores, for uncalibrated questions of this type."""
    return f"{RENDERING}-{question.type}"


@lru_cache(64)
def _spelling(criteria: tuple[tuple[str, str], ...]) -> SpellingIndex:
    return SpellingIndex(slot_texts(Question(type="choice", criteria=dict(criteria))))
