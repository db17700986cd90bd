"""The base of all models on a server. It removes secrets, keeps a deadline, and keeps the key out of errors."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from guardrail._util import threads
from guardrail._util.extras import require
from guardrail._util.text import as_text, encodable
from guardrail.errors import ModelError
from guardrail.models import Reading
from guardrail.models.kinds.options import Options
from guardrail.questions import Question
from guardrail.redact import REDACTED, Redactor

if TYPE_CHECKING:
    from openai import OpenAI

REFUSED = "the model declined to answer"

_LONGEST_STATE = 200_000  # characters
_TOO_LONG = ("max_tokens_exceeded", "context_length_exceeded", "maximum context length", "exceed_context_size")
_NO_KEY = "no-key-given"  # the SDKs insist on one
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "authorization", "content-length", "content-type", "user-agent")


class RemoteOptions(Options):
    url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z\d_]*$")] | None = None
    timeout: Annotated[float, Field(gt=0, le=3600)] = 10.0


class Remote(ABC):
    """A model on a server. The provider's key is sent to another `url` only if `key_env` names it."""

    def __init__(self, model: str, options: RemoteOptions, redact: Redactor, usual_key_env: str) -> None:
        variable = options.key_env or (None if options.url else usual_key_env)
        self._key = os.environ.get(variable, "").strip() if variable else _NO_KEY
        if not self._key:
            raise ModelError(f"it needs an API key in the environment variable {variable}.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"{variable} holds characters that no API key has.")
        self._model, self._options, self._redact = model, options, redact
        self.identity = options.identity(type(self).__name__, model)

    @abstractmethod
    def _ask(self, state: str, question: Question) -> Reading: ...

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        asked = self._question_without_secrets(question)
        return [self._read(state, asked) for state in states]

    def _read(self, state: str, question: Question) -> Reading:
        if len(state) > _LONGEST_STATE or len(question.answers) == 1:
            return unanswered(question, whole=len(state) <= _LONGEST_STATE)
        try:  # an SDK's own timeout starts afresh with each retry and each byte
            return threads.within(self._options.timeout, lambda: self._ask(self._without_secrets(state), question))
        except ModelError:
            raise
        except TimeoutError:
            raise ModelError(f"it did not answer within {self._options.timeout:g} s.") from None
        except Exception as error:
            if any(sign in str(getattr(error, "body", "")) for sign in _TOO_LONG):
                return unanswered(question, whole=False)
            cause = f"{type(error).__name__}: {error}".replace(self._key, REDACTED)
            raise ModelError(self._redact(cause)) from None

    def _openai_client(self) -> "OpenAI":
        require("openai", "hosted")
        from openai import DefaultHttpxClient, OpenAI

        if (url := self._options.url) is None:
            return OpenAI(api_key=self._key, timeout=self._options.timeout)
        return OpenAI(
            api_key=self._key,
            base_url=url,
            timeout=self._options.timeout,
            default_headers={"Authorization": f"Bearer {self._key}"},
            http_client=DefaultHttpxClient(event_hooks={"request": [_keep_plain_headers]}),
        )

    def _without_secrets(self, text: str) -> str:
        """JSON is redacted as a structure too, where a field's name can mark its value as secret."""
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict | list) and (redacted := self._redact(value)) != value:
            text = as_text(redacted)
        return encodable(self._redact(text))

    def _question_without_secrets(self, question: Question) -> Question:
        """Redacts each text alone. In a map, the description of an answer named `secret` would be removed."""
        texts = {answer: self._without_secrets(text) for answer, text in question.descriptions.items()}
        instructions = self._without_secrets(as_text(question.instructions or ""))
        criteria = list(texts.values()) if question.type == "score" else texts
        return Question(type=question.type, instructions=instructions, criteria=criteria)


def _keep_plain_headers(request: Any) -> None:
    """The SDK adds the user's OpenAI account and custom headers from the environment. Another server gets neither."""
    for name in set(request.headers).difference(_PLAIN_HEADERS):
        del request.headers[name]


def unanswered(question: Question, *, whole: bool = True, doubt: str | None = None) -> Reading:
    """Returns a reading in which all answers are equally likely."""
    return Reading(np.zeros((1, len(question.answers))), whole, True, 0, doubt=doubt)
