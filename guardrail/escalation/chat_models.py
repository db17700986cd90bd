"""Getting one structured answer from a LangChain chat model, which is often the agent's own, before a deadline."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry
from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_before_delay, wait_exponential

_CONFIG: RunnableConfig = {"callbacks": [], "tags": ["nostream"]}  # its tokens stay out of the user's stream
# Settings that serve the agent's work. All others, such as `store=False`, hold for the judge too.
_FOR_THE_AGENT = frozenset(
    """tools tool_choice parallel_tool_calls mcp_servers container web_search_options context_management
    response_format stop stop_sequences previous_response_id conversation callbacks""".split()
)
_CLIENTS = ("root_client", "_client")  # where langchain-openai and langchain-anthropic keep the SDK's client
_RECENT_CLAUDE = re.compile(r"claude-[a-z]+-[5-9]")


class StructuredRequest:
    def __init__(self, messages: list[tuple[str, str]], schema: dict[str, Any], timeout: float) -> None:
        self._messages, self._schema, self._deadline = messages, schema, time.monotonic() + timeout

    def send(self, model: Any, **settings: Any) -> Any:
        """The model's reply. Wrappers around the model are taken off, since they have no structured output."""
        if isinstance(model, RunnableWithFallbacks):
            for candidate in [model.runnable, *model.fallbacks][:-1]:
                try:
                    return self.send(candidate, **settings)
                except model.exceptions_to_handle:
                    continue
            return self.send([model.runnable, *model.fallbacks][-1], **settings)
        if isinstance(model, RunnableBindingBase):
            send = partial(self.send, model.bound, **_for_the_judge(dict(model.kwargs)) | settings)
            if not isinstance(model, RunnableRetry):
                return send()
            kinds: Any = model.retry_exception_types
            is_retried = kinds if callable(kinds) else lambda error: isinstance(error, kinds)
            return self._retried(send, model.max_attempt_number, is_retried)
        if isinstance(model, BaseChatModel):
            retries = getattr(_client_of(model)[1], "max_retries", 0)
            return self._retried(partial(self._send_once, model, settings), retries + 1, _is_passing)
        if hasattr(model, "with_structured_output"):
            return model.with_structured_output(self._schema).invoke(self._messages, _CONFIG, **settings)
        reply = model.invoke(self._messages, _CONFIG, **settings)
        return reply if isinstance(reply, dict) else {"answer": str(getattr(reply, "text", reply)).strip()}

    def _send_once(self, model: BaseChatModel, settings: dict[str, Any]) -> Any:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        structured = _copy_for_the_judge(model, left).with_structured_output(self._schema, **_method(model, settings))
        return structured.invoke(self._messages, _CONFIG, **settings)

    def _retried(self, send: Callable[[], Any], attempts: int, is_retried: Callable[[BaseException], bool]) -> Any:
        stop = stop_after_attempt(attempts) | stop_before_delay(self._deadline - time.monotonic())
        return Retrying(stop=stop, wait=wait_exponential(0.25), retry=retry_if_exception(is_retried), reraise=True)(
            send
        )


def _for_the_judge(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _for_the_judge(value) if name == "extra_body" and value else value
        for name, value in settings.items()
        if name not in _FOR_THE_AGENT
    }


def _client_of(model: BaseChatModel) -> tuple[str | None, Any]:
    """The attribute that holds an OpenAI or Anthropic client, and that client."""
    clients = ((name, getattr(model, name, None)) for name in _CLIENTS)
    return next(((name, client) for name, client in clients if hasattr(client, "with_options")), (None, None))


def _copy_for_the_judge(model: BaseChatModel, timeout: float) -> BaseChatModel:
    """A copy without the agent's settings, whose client gives up in time. The model itself, if nothing changes."""
    held = {name: value for name, value in vars(model).items() if value}
    changes: dict[str, Any] = dict.fromkeys(_FOR_THE_AGENT.intersection(held))
    changes |= {name: _for_the_judge(held[name]) for name in ("model_kwargs", "extra_body") if name in held}
    name, client = _client_of(model)
    if name:  # the SDK's own retries know no deadline
        own = client.timeout if isinstance(client.timeout, int | float) else timeout
        changes[name] = client = client.with_options(timeout=min(timeout, own), max_retries=0)
    if name == "root_client":
        changes["client"] = client.chat.completions
    return model.model_copy(update=changes) if changes else model


def _method(model: BaseChatModel, settings: dict[str, Any]) -> dict[str, Any]:
    """The options with which the provider enforces the schema."""
    if model._llm_type in ("openai-chat", "azure-openai-chat"):
        return {"strict": True}
    if model._llm_type == "anthropic-chat":  # a tool cannot be forced while thinking, or on recent models
        own = vars(model) | vars(model)["model_kwargs"] | settings
        thinks = (own.get("thinking") or {}).get("type", "disabled") != "disabled"
        if thinks or (model.profile or {}).get("structured_output", _RECENT_CLAUDE.match(own["model"])):
            return {"method": "json_schema"}
    return {}


def _is_passing(error: BaseException) -> bool:
    """As both SDKs see it: a lost connection, a timeout, a conflict, a rate limit or a server's fault."""
    status = getattr(error, "status_code", 0)
    is_lost = any(kind.__name__ == "APIConnectionError" for kind in type(error).__mro__)
    return is_lost or status in (408, 409, 429) or status >= 500
