"""Ad hoc questions, as Jev's API takes them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from guardrail._util.text import as_text
from guardrail.adapters.server.problems import Problem, check_limit
from guardrail.errors import TooLong
from guardrail.gates.ad_hoc import model_name
from guardrail.guard import Guard
from guardrail.questions import Question

MAX_QUESTIONS = 400
MAX_ANSWERS = 255
_MAX_LEVELS = 10  # as in Jev
_MAX_ANSWERS_IN_ALL = 4000
_MAX_WORDING = 250_000  # characters, with the instructions counted for each level that is read with them
_STARTED = datetime.now(UTC)


class SystemOneRequest(BaseModel):
    model: str | None = Field(None, description="Ignored: the server's own model answers.")
    state: str | dict[str, Any] | list[Any]
    questions: dict[str, Question] = Field(min_length=1)


def system_one(guard: Guard, body: Any) -> dict[str, Any]:
    """Answer questions about a state, in Jev's format. Nothing is logged."""
    check_count(body)
    request = SystemOneRequest.model_validate(body)
    if body.get("assets"):
        raise Problem(400, "unsupported_input", "The model reads text only, so it takes no `assets`.")
    levels = [len(question.answers) for question in request.questions.values() if question.type == "score"]
    check_limit(max(levels, default=0), _MAX_LEVELS, "levels")
    return ask(guard, request.state, request.questions)


def list_models(guard: Guard, body: None) -> dict[str, Any]:
    """Name the model that answers questions, in both Jev's and OpenAI's format."""
    name = model_name(guard.models.for_gate(""))
    return {
        "models": [{"name": name, "description": "Guardrail's local model.", "release_date": f"{_STARTED:%Y-%m-%d}"}],
        "object": "list",
        "data": [{"id": name, "object": "model", "created": int(_STARTED.timestamp()), "owned_by": "guardrail"}],
    }


def check_count(body: Any) -> None:
    """Refuses too many questions before they are parsed, which would take long."""
    if isinstance(body, dict) and isinstance(questions := body.get("questions"), dict | list):
        check_limit(len(questions), MAX_QUESTIONS, "questions")


def ask(guard: Guard, state: Any, questions: Mapping[str, Question]) -> dict[str, Any]:
    counts = [len(question.answers) for question in questions.values()]
    check_limit(max(counts), MAX_ANSWERS, "answers to one question")
    check_limit(sum(counts), _MAX_ANSWERS_IN_ALL, "answers in all")
    if (length := sum(map(_wording, questions.values()))) > _MAX_WORDING:
        raise TooLong(f"The questions have {length:,} characters, and the limit is {_MAX_WORDING:,}.")
    return guard.ask(state, questions)


def _wording(question: Question) -> int:
    repeats = len(question.answers) if question.type == "score" else 1
    return repeats * len(as_text(question.instructions or "")) + len(as_text(question.criteria or ""))
