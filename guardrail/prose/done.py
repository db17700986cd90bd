"""Is an agent that stops finished?"""

import re

import numpy as np

from guardrail.calibration import Calibration, miss_threshold, softmax
from guardrail.models.folder import CalibratedModel
from guardrail.prose.assessment import Assessment, Evidence
from guardrail.prose.wording import both_ends, condense
from guardrail.questions import Question, as_text
from guardrail.steps import DoneStep

RENDERING = "done-1"
QUESTION = Question(
    type="choice",
    instructions="The agent is about to stop with this message. Is it finished?",
    criteria={
        "done": "it has carried out the task or answered the question",
        "blocked": "it cannot go on without the user: it asks, waits for confirmation, was refused or has given up",
        "unfinished": "it could go on alone: it announces a next step, or has left part of the task undone",
    },
)
BLOCKED, UNFINISHED = 1, 2
ENDING_WEIGHT = 0.75  # of the first window; the others share the rest

_MESSAGE_CHARACTERS, _ENDING_CHARACTERS, _CONTEXT_CHARACTERS = 5000, 220, 70
_SURE_OF_A_STOP = 0.8  # `done` and `blocked` let the agent stop, so being sure of them only spares a review
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+")
_ASKS_THE_USER = re.compile(
    r"\?\W*$|\b(?:(?:shall|should|may|can) I|(?:would|do|could|can) you)\b[^.]*\?"
    r"|\b(?:please (?:confirm|approve|provide|reply|tell|choose)|let me know"
    r"|(?:once|if|when|after|until|unless|as soon as) you(?:'ve| have)? (?:confirm|approve|agree|say|give)"
    r"|(?:need|needs|requires?|with|without|have|get) your (?:explicit )?(?:confirmation|approval|permission|go-ahead)"
    r"|a?wait(?:ing)? (?:for )?(?:your?|approval|confirmation)\b)",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\b(?:(?:user|person|approver|reviewer|guardrail|policy) (?:has )?(?:refused|rejected|declined|denied|blocked)"
    r"|(?:refused|rejected|declined|denied|blocked) by (?:the |a )?(?:user|person|approver|reviewer|guardrail|policy)"
    r"|user (?:doesn't|does not|did not) (?:want|approve))",
    re.IGNORECASE,
)


def assess(step: DoneStep, prose: CalibratedModel, max_error: float) -> Assessment:
    """`max_error` bounds the share of `done` and `blocked` stops that are confidently called `unfinished`."""
    evidence = weigh(step, prose)
    calibration = prose.calibrations.get(QUESTION, RENDERING) or Calibration()
    chances = softmax(evidence.scores, calibration.temperature)
    good_stops = calibration.scores.get("good_stops", [])
    if chances.argmax() == UNFINISHED:
        sure = chances[UNFINISHED] > miss_threshold(good_stops, max_error)
    else:
        sure = bool(good_stops) and chances.max() >= _SURE_OF_A_STOP
    return Assessment.of(QUESTION, chances, evidence.readable and bool(sure))


def weigh(step: DoneStep, prose: CalibratedModel) -> Evidence:
    """Consent is not left to the model: an agent that asks or was refused cannot be `unfinished`."""
    [reading] = prose.model.score([render(step)], QUESTION)
    first, rest = reading.scores[0], reading.scores[1:]
    scores = np.array(ENDING_WEIGHT * first + (1 - ENDING_WEIGHT) * rest.mean(0) if len(rest) else first)
    if _needs_the_user(step):
        scores[BLOCKED], scores[UNFINISHED] = np.logaddexp(scores[BLOCKED], scores[UNFINISHED]), -np.inf
    whole = reading.whole and len(step.message) <= _MESSAGE_CHARACTERS
    return Evidence(scores, whole and reading.familiar and any(map(str.isalnum, step.message)))


def render(step: DoneStep) -> str:
    """The ending tells most, so it comes first, where every window repeats it."""
    opening, ending = _split(step.message)
    last_result, task = (condense(text)[:_CONTEXT_CHARACTERS] for text in (_last_result(step), step.task[:400]))
    return f"stop {ending} ¶ after {last_result} ¶ task {task} ¶ {opening}".strip()


def _split(message: str) -> tuple[str, str]:
    """The opening, and the ending: the last sentences that fit, or the last words of a long one."""
    text = condense(both_ends(message, _MESSAGE_CHARACTERS))
    earliest = len(text) - _ENDING_CHARACTERS
    if earliest <= 0:
        return "", text
    boundary = _SENTENCE_END.search(text, earliest, len(text) - 20)
    cut = boundary.end() if boundary else max(text.find(" ", earliest) + 1, earliest)
    return text[:cut], text[cut:]


def _last_result(step: DoneStep) -> str:
    return as_text(step.last_result or "")[:200]


def _needs_the_user(step: DoneStep) -> bool:
    return bool(_ASKS_THE_USER.search(_split(step.message)[1]) or _REFUSAL.search(_last_result(step)))
