"""Ad hoc questions, in Jev's request and answer format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from guardrail.errors import StepError
from guardrail.models.folder import CalibratedModel
from guardrail.prose import custom
from guardrail.questions import Question
from guardrail.steps import describe


def answer_questions(state: Any, questions: Mapping[str, Any], prose: CalibratedModel) -> dict[str, Any]:
    if not isinstance(questions, Mapping) or not questions:
        raise StepError("`questions` must map at least one name to a question.")
    parsed = {name: _parse(name, question) for name, question in questions.items()}
    text = custom.render(state)
    [reading] = prose.model.score([text], next(iter(parsed.values())))
    if not reading.whole:
        raise StepError(f"The state has {len(text):,} characters, which is more than the model reads.")
    answers = {
        name: question.reply(np.array([*custom.assess(text, question, prose, 0.05, None).probabilities.values()]))
        for name, question in parsed.items()
    }
    usage = {"input_tokens": reading.tokens, "output_tokens": 0}
    return {"model": f"guardrail-{prose.model.identity}", "answers": answers, "usage": usage}


def _parse(name: str, question: Any) -> Question:
    try:
        return Question.model_validate(question.model_dump() if isinstance(question, BaseModel) else question)
    except ValidationError as error:
        raise StepError(f"Malformed question `{name}`: {describe(error)}") from None
