"""Runs the requests' blocking work away from the event loop, one piece after another.

Threads that decide side by side only fight over the interpreter, so one thread works through the queue. Work that
takes long, such as a wait for the judge, keeps that thread to itself, and a new one takes over the queue.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from guardrail._util import threads

SLOW_SECONDS = 0.02  # after this long on one piece, a new thread takes over the queue
MOST_THREADS = 64


class WorkQueue:
    def __init__(self) -> None:
        self._queue: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._lock = threading.Lock()
        self._owner: object = None  # a token for the thread that works through the queue
        self._piece_started, self._threads = 0.0, 0
        self._is_watched = False

    async def run(self, work: Callable[[], Any]) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self._queue.append((work, answer))
        self._keep_moving()
        return await answer

    def _keep_moving(self, *, is_timer: bool = False) -> None:
        with self._lock:
            is_stuck = self._owner is None or time.monotonic() - self._piece_started > SLOW_SECONDS
            if self._queue and is_stuck and self._threads < MOST_THREADS:
                self._owner, self._piece_started, self._threads = object(), time.monotonic(), self._threads + 1
                threads.start(partial(self._work, self._owner))
        self._is_watched = self._is_watched and not is_timer
        if self._queue and not self._is_watched:
            self._is_watched = True
            asyncio.get_running_loop().call_later(SLOW_SECONDS, partial(self._keep_moving, is_timer=True))

    def _work(self, token: object) -> None:
        while True:
            with self._lock:
                if self._owner is not token or not self._queue:
                    self._owner, self._threads = None if self._owner is token else self._owner, self._threads - 1
                    return
                (work, answer), self._piece_started = self._queue.popleft(), time.monotonic()
            try:
                report = partial(answer.set_result, work())
            except Exception as error:
                report = partial(answer.set_exception, error)
            answer.get_loop().call_soon_threadsafe(_unless_cancelled, answer, report)


def _unless_cancelled(answer: asyncio.Future[Any], report: Callable[[], None]) -> None:
    if not answer.cancelled():
        report()
