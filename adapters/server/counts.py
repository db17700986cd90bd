"""Prometheus metrics. Each worker counts in a file of its own, and whichever is asked adds them up."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_own = CollectorRegistry()
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

requests = Counter("guardrail_requests", "Requests answered.", ["path", "status"], registry=_own)
seconds = Histogram("guardrail_request_seconds", "Time to answer.", ["path"], buckets=_SECONDS, registry=_own)
decisions = Counter("guardrail_decisions", "Steps decided.", ["gate", "action", "decided_by"], registry=_own)


def exposition() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(_own)
    of_all_workers = CollectorRegistry()
    MultiProcessCollector(of_all_workers)  # type: ignore[no-untyped-call]
    return generate_latest(of_all_workers)
