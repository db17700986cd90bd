"""Regular expressions that are compiled at their first use, so that start-up does not pay for rare ones."""

import re
from typing import Any, cast


class _Uncompiled:
    def __init__(self, pattern: str, flags: int) -> None:
        self._pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, method := getattr(re.compile(self._pattern, self._flags), name))
        return method


def lazy(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """The result has a pattern's methods, but cannot be passed to the functions of `re`."""
    return cast("re.Pattern[str]", _Uncompiled(pattern, flags))
