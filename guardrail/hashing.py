"""Short, stable identities for policies, questions and calls."""

import hashlib
import json
from typing import Any


def fingerprint(value: Any) -> str:
    """A hash of a JSON value that ignores the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
