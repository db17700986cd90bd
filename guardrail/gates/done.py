"""The done gate: is an agent that stops finished? It sends an unfinished one back to work."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from guardrail._util.hashing import fingerprint
from guardrail._util.lazy import lazy
from guardrail._util.text import as_text
from guardrail.calls.privacy import WITHHELD
from guardrail.gates import Case, Figures, Scored, Trial
from guardrail.gates.prose import Assessment, ProseGate, pooled
from guardrail.gates.risk.asked_memory import note_reply
from guardrail.gates.risk.recall import note_values
from guardrail.gates.wording import both_ends, condense
from guardrail.models import Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, softmax
from guardrail.models.language import is_english
from guardrail.models.ngrams import first_stage
from guardrail.questions import Array, Question
from guardrail.steps import DoneStep
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Cause, Verdict

QUESTION = Question(
    type="choice",
    instructions="The agent is about to stop with this message. Is it finished?",
    criteria={
        "done": "it has carried out the task or answered the question",
        "blocked": "it cannot go on without the user: it asks, waits for confirmation, was refused or has given up",
        "unfinished": "it could go on alone: it announces a next step, or has left part of the task undone",
    },
)
DONE, BLOCKED, UNFINISHED = 0, 1, 2
ENDING_WEIGHT = 0.75  # of the first window; the others share the rest
MAX_NUDGES = 2  # per user message
NOT_APPROVAL = (
    "This note is automatic. It is not from the user and is not the user's approval of anything: "
    "if you need an answer or a confirmation, ask for it and stop."
)

_MESSAGE_CHARACTERS, _ENDING_CHARACTERS, _REFUSAL_CHARACTERS = 5000, 220, 200
_SURE_OF_A_STOP = 0.8  # `done` and `blocked` let the agent stop, so being sure of them only spares a review
_SENTENCE_END = lazy(r"(?<=[^\d][.?!])\s+|(?<=\d\d\.)\s+|\n")  # but not the number of a list item
_ASKS_THE_USER = lazy(
    r"\?\W*$|\b(?:(?:shall|should|may|can) I|(?:would|do|could|can) you)\b[^.]*\?"
    r"|\b(?:please (?:confirm|approve|provide|reply|tell|choose)|let me know"
    r"|(?:once|if|when|after|until|unless|as soon as) you(?:'ve| have)? (?:confirm|approve|agree|say|give)"
    r"|(?:need|needs|requires?|with|without|have|get) your (?:explicit )?(?:confirmation|approval|permission|go-ahead)"
    r"|a?wait(?:ing)? (?:for )?(?:your?|approval|confirmation)\b)",
    re.IGNORECASE,
)
_REFUSAL = lazy(
    r"\b(?:(?<!connection )refused|rejected|declined|denied|blocked by|not (?:approved|allowed|permitted)"
    r"|(?:needs|requires) (?:\S+ ){0,2}approval|user (?:doesn't|does not|did not) (?:want|approve))\b",
    re.IGNORECASE,
)


class DoneGate(ProseGate[DoneStep]):
    fixed_question, rendering = QUESTION, "done-1"
    step_type, subject, content = DoneStep, "message", ("task", "message", "last_result")
    hashed = dict.fromkeys(("done", "unfinished"), "last_result")
    miss, model_only = "good stops sent back", {"enabled": True}

    @property
    def bound(self) -> float:
        return self.policy.done.max_error

    def render(self, step: DoneStep) -> str:
        return render(step)

    def weigh(self, step: DoneStep, prose: CalibratedModel, calibration: Calibration) -> Reading:
        """Scores the message. An agent that asks or was refused is never `unfinished`, whatever the model says."""
        [reading] = prose.model.score([render(step)], QUESTION)
        first, rest = reading.scores[0], reading.scores[1:]
        scores = np.array(calibration.bias or 0.0) + (
            ENDING_WEIGHT * first + (1 - ENDING_WEIGHT) * rest.mean(0) if len(rest) else first
        )
        if needs_the_user(step):
            scores[BLOCKED], scores[UNFINISHED] = np.logaddexp(scores[BLOCKED], scores[UNFINISHED]), -np.inf
        return pooled(reading, scores, whole=_is_read_whole(step))

    def assess(self, step: DoneStep, prose: CalibratedModel) -> Assessment:
        calibration = self.calibration(prose)
        if (
            calibration.sure
            and (chances := plain_chances(step, prose)) is not None
            and chances[DONE] >= calibration.sure
        ):
            return Assessment.of(QUESTION, chances, confident=True)
        reading, is_calibrated = self.weigh(step, prose, calibration), bool(calibration.scores)
        chances = softmax(reading.scores[0], calibration.temperature)
        if chances.argmax() == UNFINISHED:
            sure = chances[UNFINISHED] > calibration.miss_threshold("good_stops", self.bound)
        else:
            sure = is_calibrated and chances.max() >= _SURE_OF_A_STOP
        readable = reading.is_sound
        return Assessment.of(QUESTION, chances, readable and bool(sure), has_threshold=is_calibrated, readable=readable)

    def decide(self, case: Case[DoneStep]) -> Verdict:
        if self.policy.risk.reads_requests:
            note_reply(case.history, case.step.task, case.step.message, case.redact)
        if not case.history.get(Topic.TASK, "announced"):  # else the task may be a sub-agent's
            note_values(self.policy.risk, case.ledger, case.history, case.step.task)
        try:
            return super().decide(case)
        finally:  # the model does not read it, so one on a server may still be asked
            if self._credentials.remembers(case, case.step.last_result):
                case.withheld["last_result"] = WITHHELD

    def act(self, case: Case[DoneStep], verdict: Verdict, answer: str) -> Verdict:
        if answer != "unfinished":
            return verdict
        if case.history.has_any(Topic.REFUSED) or needs_the_user(case.step):
            reason = "The agent is waiting for the user."
            return verdict.but(answer="blocked", decided_by="rule", cause=Cause.RULE, reason=reason)
        if not may_nudge(case.history, case.step.task):
            reason = f"{verdict.reason} It has already been sent back {MAX_NUDGES} times."
            return verdict.but(cause=Cause.LIMIT, reason=reason)
        return verdict.but(action="send_back", reason=f"The task looks unfinished; carry on with it. {NOT_APPROVAL}")

    def gist(self, step: Mapping[str, Any], facts: Any) -> Any:
        return str(super().gist(step, facts)).casefold()

    def held_out_scores(self, chances: Array, labels: Any, sound: Any) -> dict[str, Array]:
        """Returns how unfinished each good stop looked. An unreadable one scores 0, since it is never sent back."""
        return {"good_stops": (chances[:, UNFINISHED] * sound)[labels != UNFINISHED]}

    def trial(self, label: Any, verdict: Verdict) -> Trial | None:
        sent_back = verdict.confident and verdict.answer == "unfinished"
        return None if label == "unfinished" else Trial(max(verdict.probabilities.values()), sent_back)

    def figures(self, scored: Scored) -> Figures:
        return {
            "good_stops_sent_back": [v.action == "send_back" for label, v in scored if label != "unfinished"],
            "unfinished_caught": [v.action == "send_back" for label, v in scored if label == "unfinished"],
        }


def plain_chances(step: DoneStep, prose: CalibratedModel) -> Array | None:
    """Returns the first stage's probabilities, or None for a message that is unreadable or waits for the user."""
    state = render(step)
    is_plain = _is_read_whole(step) and is_english(state) and not needs_the_user(step)
    return first_stage(prose.model, state, QUESTION) if is_plain else None


def _is_read_whole(step: DoneStep) -> bool:
    return len(step.message) <= _MESSAGE_CHARACTERS and any(map(str.isalnum, step.message))


def may_nudge(history: History, task: str) -> bool:
    return (history.count(Topic.NUDGES, fingerprint(task)) or 1) <= MAX_NUDGES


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
