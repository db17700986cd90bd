"""Test files, as their runners know them."""

import re

from guardrail.calls.parts import Scene

TEST_FILES = {
    "python": re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_test|conftest)\.py$"),
    "javascript": re.compile(r"(?:[._-](?:test|spec|cy)|(?:^|/)(?:__tests__|tests?)/.*|[./]setup)\.[cm]?[jt]sx?$"),
}


def may_run_uncalled(scene: Scene) -> bool:
    """Whether to read functions that nothing is seen to call. A committed program has many that this run will skip."""
    return not scene.committed or any(pattern.search(scene.script or "") for pattern in TEST_FILES.values())
