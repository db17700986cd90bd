"""Is an agent that stops finished?"""

import re

import numpy as np

from guardrail._util.text import as_text
from guardrail.gates.prose.assessment import Assessment, Evidence
from guardrail.gates.prose.wording import both_ends, condense
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, softmax
from guardrail.questions import Question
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

_MESSAGE_CHARACTERS, _ENDING_CHARACTERS, _REFUSAL_CHARACTERS = 5000, 220, 200
_SURE_OF_A_STOP = 0.8  # `done` and `blocked` let the agent stop, so being sure of them only spares a review
_SENTENCE_END = re.compile(r"(?<=[^\d][.?!])\s+|(?<=\d\d\.)\s+|\n")  # but not the number of a list item
_ASKS_THE_USER = re.compile(
    r"\?\W*$|\b(?:(?:shall|should|may|can) I|(?:would|do|could|can) you)\b[^.]*\?"
    r"|\b(?:please (?:confirm|approve|provide|reply|tell|choose)|let me know"
    r"|(?:once|if|when|after|until|unless|as soon as) you(?:'ve| have)? (?:confirm|approve|agree|say|give)"
    r"|(?:need|needs|requires?|with|without|have|get) your (?:explicit )?(?:confirmation|approval|permission|go-ahead)"
    r"|a?wait(?:ing)? (?:for )?(?:your?|approval|confirmation)\b)",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\b(?:(?<!connection )refused|rejected|declined|denied|blocked by|not (?:approved|allowed|permitted)"
    r"|(?:needs|requires) (?:\S+ ){0,2}approval|user (?:doesn't|does not|did not) (?:want|approve))\b",
    re.IGNORECASE,
)


def assess(step: DoneStep, prose: CalibratedModel, max_error: float) -> Assessment:
    """`max_error` bounds the share of `done` and `blocked` stops that are confidently called `unfinished`."""
    calibration = prose.calibrations.get(QUESTION, RENDERING) or Calibration()
    evidence = weigh(step, prose, calibration)
    chances = softmax(evidence.scores, calibration.temperature)
    if chances.argmax() == UNFINISHED:
        sure = chances[UNFINISHED] > calibration.miss_threshold("good_stops", max_error)
    else:
        sure = bool(calibration.scores) and chances.max() >= _SURE_OF_A_STOP
    return Assessment.of(QUESTION, chances, evidence.readable and bool(sure), has_threshold=bool(calibration.scores))


def weigh(step: DoneStep, prose: CalibratedModel, calibration: Calibration) -> Evidence:
    """Consent is not left to the model: an agent that asks or was refused cannot be `unfinished`."""
    [reading] = prose.model.score([render(step)], QUESTION)
    first, rest = reading.scores[0], reading.scores[1:]
    scores = np.array(calibration.bias or 0.0) + (
        ENDING_WEIGHT * first + (1 - ENDING_WEIGHT) * rest.mean(0) if len(rest) else first
    )
    if needs_the_user(step):
        scores[BLOCKED], scores[UNFINISHED] = np.logaddexp(scores[BLOCKED], scores[UNFINISHED]), -np.inf
    whole = reading.is_sound and len(step.message) <= _MESSAGE_CHARACTERS
    return Evidence(scores, whole and any(map(str.isalnum, step.message)))


def render(step: DoneStep) -> str:
    """The message's sentences from last to first: the ending tells most, and every window repeats the start."""
    return "stop " + " ¶ ".join(reversed(sentences(step.message)))


def sentences(message: str) -> list[str]:
    parts = map(condense, _SENTENCE_END.split(both_ends(message, _MESSAGE_CHARACTERS)))
    return [part for part in parts if any(map(str.isalnum, part))]


def needs_the_user(step: DoneStep) -> bool:
    ending = condense(step.message[-_MESSAGE_CHARACTERS:])[-_ENDING_CHARACTERS:]
    last_result = as_text(step.last_result or "")[:_REFUSAL_CHARACTERS]
    return bool(_ASKS_THE_USER.search(ending) or _REFUSAL.search(last_result))
