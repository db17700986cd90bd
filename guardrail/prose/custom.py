"""The user's own questions."""

from functools import lru_cache
from typing import Any

from guardrail.calibration import Calibration, softmax
from guardrail.models.folder import CalibratedModel
from guardrail.models.text import slot_texts
from guardrail.prose.assessment import Assessment, Evidence, clears_error_bound
from guardrail.prose.spelling import SpellingIndex
from guardrail.questions import Question, as_text

RENDERING = "custom-1"
SPELLING_WEIGHT = 10.0


def assess(
    state: Any, question: Question, prose: CalibratedModel, max_error: float, threshold: float | None
) -> Assessment:
    """Confident from `threshold` where there is one, else within `max_error` where the question is calibrated."""
    evidence = weigh(state, question, prose)
    calibration = (
        prose.calibrations.get(question, RENDERING)
        or prose.calibrations.get(None, unseen_rendering(question))
        or Calibration()
    )
    chances = softmax(evidence.scores, calibration.temperature)
    sure = clears_error_bound(chances, calibration, max_error) if threshold is None else chances.max() >= threshold
    return Assessment.of(question, chances, evidence.readable and bool(sure))


def weigh(state: Any, question: Question, prose: CalibratedModel) -> Evidence:
    text = render(state)
    [reading] = prose.model.score([text], question)
    scores = reading.scores.mean(0)
    if question.type == "choice":
        scores = scores + SPELLING_WEIGHT * _spelling(tuple(question.descriptions.items())).similarity(text)
    return Evidence(scores, reading.whole and reading.familiar and any(map(str.isalnum, text)))


def render(state: Any) -> str:
    return "" if state is None else as_text(state)


def unseen_rendering(question: Question) -> str:
    """Names the entry that holds the temperature, and no scores, for uncalibrated questions of this type."""
    return f"{RENDERING}-{question.type}"


@lru_cache(64)
def _spelling(criteria: tuple[tuple[str, str], ...]) -> SpellingIndex:
    return SpellingIndex(slot_texts(Question(type="choice", criteria=dict(criteria))))
