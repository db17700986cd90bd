"""OpenTelemetry spans, for a host that has set up a tracer. Its API is imported only once the host has done so."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")


def is_on() -> bool:
    return _tracer() is not None


@contextmanager
def span(name: str, attributes: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields its attributes, to be added to. Of an exception only the type is kept, as its text may hold a secret."""
    known = dict(attributes)
    if (tracer := _tracer()) is None:
        yield known
        return
    from opentelemetry.trace import StatusCode

    with tracer.start_as_current_span(name, record_exception=False, set_status_on_exception=False) as current:
        try:
            yield known
        except Exception as error:
            known["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes({key: value for key, value in known.items() if value is not None})
            if known.get("error.type"):
                current.set_status(StatusCode.ERROR)


def continuing(work: Callable[[], T], headers: Mapping[str, str] | None = None) -> Callable[[], T]:
    """Wraps the work so that on another thread it runs under the span that `headers` name, or the current one."""
    if not is_on():
        return work
    from opentelemetry import context, propagate

    parent = propagate.extract(headers) if headers else context.get_current()

    def under_parent() -> T:
        token = context.attach(parent)
        try:
            return work()
        finally:
            context.detach(token)

    return under_parent


def _tracer() -> Any:
    provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    return provider and _tracer_of(provider())


@lru_cache(1)
def _tracer_of(provider: Any) -> Any:
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    return None if isinstance(provider, NoOpTracerProvider | ProxyTracerProvider) else provider.get_tracer("guardrail")
