"""Short, stable identities for policies, questions and calls."""

import hashlib
import json
from typing import Any


def fingerprint(value: Any) -> str:
    """A hash of a JSON value that ignores the order of keys."""
    text = json.dumps(value, default=str, skipkeys=True)  # keys become text, so that they can be sorted
    return hashlib.sha256(json.dumps(json.loads(text), sort_keys=True).encode()).hexdigest()[:16]
