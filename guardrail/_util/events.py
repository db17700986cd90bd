"""Structured events for the host's own logging."""

import logging
import sys
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

_logger = logging.getLogger("guardrail")
_logger.addHandler(logging.NullHandler())


def emit(level: int, event: str, **fields: Any) -> None:
    """Goes to the host's structlog if it has configured one, else to the standard logger `guardrail`."""
    if sink := _sink(level):
        sink.log(level, event, **fields)


def alert(event: str, cause: str, **fields: Any) -> None:
    """An error that nobody may miss: it is also a warning, which reaches standard error without any set-up."""
    emit(logging.ERROR, event, cause=cause, **fields)
    with suppress(RuntimeWarning):  # the host may have made warnings errors
        warnings.warn_explicit(cause, RuntimeWarning, "guardrail", 0)  # with no registry, it is shown each time


def is_heard(level: int) -> bool:
    return _sink(level) is not None


def _sink(level: int) -> Any:
    """Returns the logger, or None if nobody listens. structlog is slow to import, so that is put off."""
    if "structlog" in sys.modules:
        import structlog

        if structlog.is_configured():
            return structlog.get_logger("guardrail")
    return _standard_logger() if _logger.isEnabledFor(level) else None


@cache
def _standard_logger() -> Any:
    import structlog

    renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
    return structlog.wrap_logger(_logger, [renderer], structlog.stdlib.BoundLogger)
