"""What the core learns from the hook for coding agents, which has a policy of its own."""

import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

from guardrail.policy.load import LOCAL_FILE, find_policy
from guardrail.policy.schema import Policy

Trust = Literal["trusted", "untrusted", "lapsed", "unusable"]


@dataclass(frozen=True)
class Installation:
    """The hook in one coding agent, as it works in one folder."""

    agent: str
    settings: Path
    model: str | None  # if its command names one
    policy_file: Path  # the user's own
    checkouts: dict[Path, Trust]  # the policies that it adds to that
    policy: Policy  # all of them together


@cache
def hooks() -> list[ModuleType]:
    """Returns the modules that know a coding agent's policy. They are entry points: the core imports no adapter."""
    from importlib.metadata import entry_points  # slow to import

    return [import_module(entry.module) for entry in entry_points(group="guardrail.hooks")]


def policy_here(given: str | os.PathLike[str] | None = None) -> Path:
    """Finds the policy as `find_policy` does, but prefers the hook's policy to the default."""
    if given or os.environ.get("GUARDRAIL_POLICY") or os.path.lexists(LOCAL_FILE):
        return find_policy(given)
    return next((hook.policy_file(Path.cwd()) for hook in hooks()), find_policy())
