"""`jev:MODEL` and `openai:MODEL`: hosted decision models, through their makers' SDKs.

Only their probabilities are used. Their `confidence` field measures spread, and is not a probability.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from guardrail._util.extras import require
from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.models.kinds import Kind
from guardrail.models.kinds.remote import REFUSED, Remote, RemoteOptions, unanswered
from guardrail.models.kinds.scoring import as_scores
from guardrail.models.kinds.shortlist import Shortlisted, TooManyAnswers
from guardrail.questions import Question
from guardrail.redact import Redactor

_MOST_CHOICES, _MOST_JEV_LEVELS = 255, 10
_ROUNDING = 0.05  # how far from 1 the probabilities may sum


def _load(hosted: Callable[[str, RemoteOptions, Redactor], Remote], source: str, redact: Redactor) -> DecisionModel:
    model, options = RemoteOptions.split(source)
    return Shortlisted(hosted(model, options, redact), options.shortlist)


class Jev(Remote):
    def __init__(self, model: str, options: RemoteOptions, redact: Redactor) -> None:
        require("typesafe_sdk", "hosted")
        from typesafe_sdk import RetryPolicy, TypeSafeClient

        super().__init__(model or "jev-latest", options, redact, "TYPESAFE_API_KEY")
        retry = RetryPolicy(timeout=options.timeout)
        self._client = TypeSafeClient(
            api_key=self._key, base_url=options.url, timeout=options.timeout, retry=retry, compression=False
        )

    def _ask(self, state: str, question: Question) -> Reading:
        _check_count(question, _MOST_JEV_LEVELS if question.type == "score" else _MOST_CHOICES)
        asked: Any = {"type": question.type, "instructions": question.wording}
        if question.type == "score":
            asked["criteria"] = list(question.descriptions.values())
        elif question.type == "choice" or any(question.descriptions.values()):
            asked["criteria"] = {answer: text or None for answer, text in question.descriptions.items()}
        reply = self._client.system_one(state, {"question": asked}, model=self._model)
        answer: Any = reply.answers.get("question")  # the SDK drops a type that it does not know
        if answer is None:
            return unanswered(question, doubt=REFUSED)
        chances = _yes_or_no(answer.noul) if answer.type == "noul" else answer.probabilities
        return _reading(question, chances, reply.usage.input_tokens)


class OpenAIDecisions(Remote):
    def __init__(self, model: str, options: RemoteOptions, redact: Redactor) -> None:
        require("openai", "hosted")
        super().__init__(model or "gpt-6-luna", options, redact, "OPENAI_API_KEY")
        self._client = self._openai_client()

    def _ask(self, state: str, question: Question) -> Reading:
        _check_count(question, _MOST_CHOICES)
        reply = self._client.decisions.create(model=self._model, input=state, questions=[_for_openai(question)])
        [answer] = reply.answers
        if answer.type == "refusal":
            return unanswered(question, doubt=REFUSED)
        if answer.type == "predicate":
            return _reading(question, _yes_or_no(answer.probability), reply.usage.input_tokens)
        chances = {each.value: each.probability for each in answer.probabilities}
        return _reading(question, chances, reply.usage.input_tokens)


JEV = Kind(partial(_load, Jev), labelled_by="jev")
OPENAI = Kind(partial(_load, OpenAIDecisions))


def _for_openai(question: Question) -> Any:
    described = question.descriptions.items()
    if question.type == "noul":  # a predicate has no criteria
        lines = [question.wording, *(f"{answer}: {text}" for answer, text in described if text)]
        return {"type": "predicate", "instructions": "\n".join(lines)}
    field, name = ("levels", "label") if question.type == "score" else ("choices", "value")
    listed = [{name: answer, **({"description": text} if text else {})} for answer, text in described]
    return {"type": question.type, "instructions": question.wording, field: listed}


def _check_count(question: Question, most: int) -> None:
    if len(question.answers) > most:
        raise TooManyAnswers(f"it takes at most {most} answers, and this {question.type} has {len(question.answers)}.")


def _yes_or_no(yes: float) -> dict[str, float]:
    return {"false": 1 - yes, "true": yes}


def _reading(question: Question, chances: Mapping[Any, float], tokens: int | None) -> Reading:
    given = {str(answer): chance for answer, chance in chances.items()}
    row = np.array([given.pop(answer, 0.0) for answer in question.answers], np.float64)
    if given or not (row.min() >= 0 and abs(row.sum() - 1) <= _ROUNDING):
        raise ModelError("its reply does not hold probabilities for the answers that were asked about.")
    return Reading(as_scores(row), True, True, tokens or 0)
