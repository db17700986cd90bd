"""Patterns that are compiled at their first use. Most processes never meet a secret."""

import re
from typing import Any, cast


class _Uncompiled:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, method := getattr(re.compile(self._pattern), name))
        return method


def lazy(pattern: str) -> re.Pattern[str]:
    return cast("re.Pattern[str]", _Uncompiled(pattern))
