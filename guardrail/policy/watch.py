"""Follows changes to a policy's file while a guard runs."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from guardrail._util.events import alert, emit
from guardrail.errors import PolicyError
from guardrail.policy.load import Layer, load_layers
from guardrail.policy.schema import Policy

_LOOK_SECONDS = 1.0
_SETTLE_SECONDS = 0.2  # a file that has changed more lately may be half written
_CLOCK_SLACK = 0.02  # a file's times come from a coarser clock than the log's


class PolicyWatch:
    """Looks at the file when it is asked to, once a second at most. It needs no thread, and so survives a fork.

    `adopt` puts a policy in force, or raises. `suspect(start, end)` names an allowed call that may have changed the
    file between those times. If there was such a call, only the file's ask and deny rules are taken.
    """

    def __init__(
        self, first: Layer, adopt: Callable[[Policy], None], suspect: Callable[[float, float], str | None]
    ) -> None:
        self._trusted, self._adopt, self._suspect = first, adopt, suspect
        self._content: bytes | None = first.content
        self._unchanged_at, self._due = time.time(), time.monotonic() + _LOOK_SECONDS
        self._culprit: str | None = None
        self._locks: dict[int, threading.Lock] = {}
        self.problem: str | None = None  # why the file as it stands is not wholly in force

    def look(self) -> None:
        if time.monotonic() >= self._due:
            with self._locks.setdefault(os.getpid(), threading.Lock()):  # a lock may be held at a fork
                if time.monotonic() >= self._due:
                    self._due = time.monotonic() + (_LOOK_SECONDS if self._follow() else _SETTLE_SECONDS)

    def _follow(self) -> bool:
        """Takes up any change to the file. Returns False if the file is still being written."""
        file, now = self._trusted.file, time.time()
        content, changed = _read(file)
        if content != self._content:
            if abs(now - changed) < _SETTLE_SECONDS:
                return False
            is_dated = self._unchanged_at - _CLOCK_SLACK <= changed <= now  # false if its folder was swapped
            span = (changed, changed + _CLOCK_SLACK) if is_dated else (self._unchanged_at, now)
            self._content, self.problem = content, self._take(content, *span)
            if self.problem:
                alert("policy_not_applied", self.problem, file=str(file))
        self._unchanged_at = now
        return True

    def _take(self, content: bytes | None, start: float, end: float) -> str | None:
        """Puts the new content in force, as far as it is trusted. Returns the problem, if there is one."""
        trusted, file = self._trusted, self._trusted.file
        try:
            self._culprit = None if content == trusted.content else self._culprit or self._suspect(start, end)
            if content is None or (not content.strip() and content != trusted.content):  # as a failed write leaves it
                raise PolicyError("it is gone, empty or unreadable")
            layer = Layer(file, content, trusted=not self._culprit)
            self._adopt(policy := load_layers([layer] if layer.trusted else [trusted, layer]))
        except Exception as error:  # whatever it is, the guard goes on deciding
            return f"The policy {file} has changed but cannot be used, so the last good one stays in force: {error}"
        emit(logging.INFO, "policy_reloaded", file=str(file), policy=policy.identity)
        if layer.trusted:
            self._trusted = layer
            return None
        return (
            f"The policy {file} may have been changed by the agent's call `{self._culprit}`. "
            "Until the guard is restarted, only its ask and deny rules are added to the earlier policy."
        )


def _read(file: Path) -> tuple[bytes | None, float]:
    """Returns the file's content, and when it or the link to it last changed. A program cannot set that time."""
    with suppress(OSError, PolicyError):
        if file.is_file():  # reading a pipe would never end
            return Layer.read(file).content, max(file.stat().st_ctime, file.lstat().st_ctime)
    with suppress(OSError):
        return None, file.parent.stat().st_ctime
    return None, 0.0
