"""Ad hoc questions, in Jev's request and answer format."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from guardrail.errors import ModelError, StepError, TooLong
from guardrail.gates import custom
from guardrail.gates.selection import Models
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import softmax
from guardrail.policy.schema import Policy
from guardrail.questions import Question
from guardrail.steps import describe


def answer_questions(state: Any, questions: Mapping[str, Any], models: Models, policy: Policy) -> dict[str, Any]:
    """A question that is worded as one of the policy's own is answered by that gate's model."""
    if not isinstance(questions, Mapping) or not questions:
        raise StepError("`questions` must map at least one name to a question.")
    parsed = {name: _parse(name, question) for name, question in questions.items()}
    gates = {gate.question.key: name for name, gate in policy.gates.items()}
    text, answers = custom.render(state), {}
    for name, question in parsed.items():
        prose = models.for_gate(gates.get(question.key, ""))
        calibration = custom.calibration_for(question, prose)
        reading = custom.score(text, question, prose, calibration)
        if not reading.whole:
            raise TooLong(f"The state has {len(text):,} characters, which is more than the model reads.")
        if reading.doubt and not reading.scores.any():
            raise ModelError(f"There is no answer to `{name}`, because {reading.doubt}.")
        answers[name] = question.reply(softmax(reading.scores[0], calibration.temperature))
    usage = {"input_tokens": reading.tokens, "output_tokens": 0}
    return {"model": model_name(prose), "answers": answers, "usage": usage}


def model_name(prose: CalibratedModel) -> str:
    return f"guardrail-{prose.model.identity}"


def _parse(name: str, question: Any) -> Question:
    try:
        return Question.model_validate(question.model_dump() if isinstance(question, BaseModel) else question)
    except ValidationError as error:
        raise StepError(f"Malformed question `{name}`: {describe(error)}") from None
