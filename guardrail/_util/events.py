"""Structured events for the host's own logging."""

import logging
import sys
from functools import cache
from typing import Any

_logger = logging.getLogger("guardrail")
_logger.addHandler(logging.NullHandler())


def emit(level: int, event: str, **fields: Any) -> None:
    """Goes to the host's structlog if it has configured one, else to the standard logger `guardrail`."""
    if sink := _sink(level):
        sink.log(level, event, **fields)


def is_heard(level: int) -> bool:
    return _sink(level) is not None


def _sink(level: int) -> Any:
    """None where nobody listens. structlog is slow to import, and a host that has configured it has imported it."""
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
