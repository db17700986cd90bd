"""Prometheus metrics. Each worker counts in a file of its own, and whichever is asked adds them up."""

import os
import re
import threading
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from guardrail.redact import Redactor

_own = CollectorRegistry()
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

requests = Counter("guardrail_requests", "Requests answered.", ["path", "status"], registry=_own)
seconds = Histogram("guardrail_request_seconds", "Time to answer.", ["path"], buckets=_SECONDS, registry=_own)
decisions = Counter(
    "guardrail_decisions", "Steps decided.", ["gate", "action", "decided_by", "agent", "tool"], registry=_own
)

OTHER = "other"
MOST_PAIRS = 200  # of an agent and a tool, for each worker; clients choose these names
_PLAIN_NAME = re.compile(r"[\w .:/-]{0,64}")
_pairs: set[tuple[str, str]] = set()
_adding = threading.Lock()


def count_decision(step: Any, verdict: Any, redact: Redactor) -> None:
    agent, tool = (_label(step.get(name), redact) for name in ("agent", "tool"))
    with _adding:
        if (agent, tool) not in _pairs and len(_pairs) >= MOST_PAIRS:
            agent = tool = OTHER
        _pairs.add((agent, tool))
    decisions.labels(verdict["gate"], verdict["action"], verdict["decided_by"], agent, tool).inc()


def _label(name: Any, redact: Redactor) -> str:
    text = "" if name is None else str(name)
    return text if _PLAIN_NAME.fullmatch(text) and redact.identifier(text) == text else OTHER


def exposition() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(_own)
    of_all_workers = CollectorRegistry()
    MultiProcessCollector(of_all_workers)  # type: ignore[no-untyped-call]
    return generate_latest(of_all_workers)
