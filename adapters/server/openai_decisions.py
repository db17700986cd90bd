"""Ad hoc questions, as OpenAI's Decisions API takes them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictBool, StrictStr, model_validator

from guardrail._util.text import as_text
from guardrail.adapters.server import jev
from guardrail.adapters.server.problems import Problem
from guardrail.guard import Guard
from guardrail.questions import Question

Json = dict[str, Any]

_TEXT_FIELDS = ("text", "refusal", "content", "output")


class _Asked(BaseModel):
    name: str | None = None
    instructions: str | list[Json]


class Predicate(_Asked):
    type: Literal["predicate"]

    def question(self) -> Question:
        return Question(type="noul", instructions=_text(self.instructions))

    def answer(self, reply: Json) -> Json:
        return {"probability": reply["noul"]}


class Option(BaseModel):
    value: StrictStr | StrictBool
    description: str | None = None


class Choice(_Asked):
    type: Literal["choice"]
    choices: list[Option] = Field(min_length=2, max_length=jev.MAX_ANSWERS)

    @model_validator(mode="after")
    def _choices_differ(self) -> Self:
        if len({option.value for option in self.choices}) < len(self.choices):
            raise ValueError("each choice must be unique")
        return self

    def question(self) -> Question:
        criteria: Json = {}
        for option in self.choices:
            label = as_text(option.value)
            while label in criteria:  # true and "true" are two choices
                label += " "
            criteria[label] = option.description
        return Question(type="choice", instructions=_text(self.instructions), criteria=criteria)

    def answer(self, reply: Json) -> Json:
        values = dict(zip(reply["probabilities"], (option.value for option in self.choices), strict=True))
        chances = [{"value": values[label], "probability": chance} for label, chance in reply["probabilities"].items()]
        return {"choice": values[reply["choice"]], "confidence": reply["confidence"], "probabilities": chances}


class Level(BaseModel):
    label: str
    description: str | None = None


class Score(_Asked):
    type: Literal["score"]
    levels: list[Level] = Field(min_length=2, max_length=jev.MAX_ANSWERS)

    def question(self) -> Question:
        criteria = [": ".join(filter(None, [level.label, level.description])) for level in self.levels]
        return Question(type="score", instructions=_text(self.instructions), criteria=criteria)

    def answer(self, reply: Json) -> Json:
        chances = [
            {"value": at, "label": level.label, "probability": reply["probabilities"][str(at)]}
            for at, level in enumerate(self.levels)
        ]
        return {"score": reply["score"], "confidence": reply["confidence"], "probabilities": chances}


class DecisionsRequest(BaseModel):
    model: str | None = Field(None, description="Ignored: the server's own model answers.")
    input: str | list[Json]
    questions: list[Annotated[Predicate | Choice | Score, Field(discriminator="type")]] = Field(min_length=1)


def decisions(guard: Guard, body: Any) -> Json:
    """Answer questions about an input, in OpenAI's format. Nothing is logged."""
    jev.check_count(body)
    request = DecisionsRequest.model_validate(body)
    questions = {str(at): asked.question() for at, asked in enumerate(request.questions)}
    replied = jev.ask(guard, _text(request.input), questions)
    answers = [
        {"type": asked.type, "name": asked.name, **asked.answer(reply)}
        for asked, reply in zip(request.questions, replied["answers"].values(), strict=True)
    ]
    usage = replied["usage"] | {
        "total_tokens": replied["usage"]["input_tokens"],
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {"model": replied["model"], "answers": answers, "usage": usage}


def _text(given: Any) -> str:
    """Messages, their parts and tool calls, one to a line."""
    match given:
        case str():
            return given
        case list():
            return "\n".join(map(_text, given))
        case {"type": "input_json", "data": data}:
            return as_text(data)
        case {"name": name, "arguments": arguments} | {"name": name, "input": arguments}:
            return f"{name} {as_text(arguments)}"
        case dict() if field := next((field for field in _TEXT_FIELDS if field in given), None):
            return _text(given[field])
    raise Problem(400, "unsupported_input", "The model reads text, JSON and tool calls only, and no images.")
