"""A readout of the log-probabilities that an OpenAI-compatible server reports."""

import math

import numpy as np

from guardrail.errors import ModelError
from guardrail.models import Reading
from guardrail.models.kinds import prompt
from guardrail.models.kinds.remote import REFUSED, Remote, RemoteOptions, unanswered
from guardrail.models.kinds.shortlist import TooManyAnswers
from guardrail.questions import Question
from guardrail.redact import Redactor

_TOP_TOKENS = 20  # the most that the API reports
_TELLING_START = 3  # characters. A shorter token could start many words, so it must be a whole answer.


class ServedOptions(prompt.ReadoutOptions, RemoteOptions):
    pass


class ServedReadout(Remote):
    """The server's tokenizer is unknown, so tokens are matched to answers by their text."""

    _options: ServedOptions

    def __init__(self, model: str, options: ServedOptions, redact: Redactor) -> None:
        if not model:
            raise ModelError("name the server's model, as in `readout:MODEL?url=...`.")
        super().__init__(model, options, redact, "OPENAI_API_KEY")
        self._client = self._openai_client()
        self.identity = options.identity(prompt.VERSION, model)

    def _ask(self, state: str, question: Question) -> Reading:
        codes = _codes(question)
        reply = self._client.chat.completions.create(
            model=self._model,
            messages=[{"role": "user", "content": prompt.about(state) + prompt.asking(question, codes)}],
            max_tokens=1,
            temperature=1,  # some servers report probabilities after applying it
            logprobs=True,
            top_logprobs=_TOP_TOKENS,
        )
        [choice] = reply.choices
        if choice.message.refusal or choice.finish_reason == "content_filter":
            return unanswered(question, doubt=REFUSED)
        if not (choice.logprobs and choice.logprobs.content and choice.logprobs.content[0].top_logprobs):
            raise ModelError("the server reported no log-probabilities.")
        names = codes or [word.casefold() for word in prompt.words(question)]
        chances = np.zeros(len(names))
        for candidate in choice.logprobs.content[0].top_logprobs:
            token = candidate.token.strip() if codes else candidate.token.strip().casefold()
            chances += math.exp(candidate.logprob) * np.array([_starts(token, name) for name in names])
        return prompt.reading_of(chances, True, reply.usage.prompt_tokens if reply.usage else 0, self._options)


def _codes(question: Question) -> list[str] | None:
    starts = {word.casefold()[:_TELLING_START] for word in prompt.words(question)}
    has_long_number = any(word[:2].isdigit() and len(word) > 1 for word in question.answers)  # often split in digits
    if len(starts) == len(question.answers) and not has_long_number:
        return None
    if len(question.answers) > len(prompt.LETTERS):
        raise TooManyAnswers(f"it tells at most {len(prompt.LETTERS)} similar answers apart.")
    return prompt.LETTERS[: len(question.answers)]


def _starts(token: str, name: str) -> bool:
    return token == name or (len(token) >= _TELLING_START and name.startswith(token))
