"""Running blocking work with a deadline, or away from the event loop."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")

_Jobs = SimpleQueue[Callable[[], None]]
_IDLE_SECONDS = 0.5
_idle: list[_Jobs] = []  # the queue of each thread that waits for work
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)

_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("guardrail_loop", default=None)


def start(work: Callable[[], T], context: Context | None = None) -> Future[T]:
    """Runs the work at once, on an idle thread or a new one. The threads are unlimited, and never delay an exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result((context or Context()).run(work))
        except BaseException as error:
            future.set_exception(error)

    try:
        _idle.pop().put(run)
    except IndexError:
        (jobs := _Jobs()).put(run)
        threading.Thread(target=_work, args=[jobs], name="guardrail", daemon=True).start()
    return future


def _work(jobs: _Jobs) -> None:
    """Starting a thread takes longer than most decisions, so each waits a while for more work."""
    while True:
        try:
            jobs.get(timeout=_IDLE_SECONDS)()
            _idle.append(jobs)
        except Empty:
            with suppress(ValueError):  # it has just been taken, and its next job is on the way
                _idle.remove(jobs)
                return


def within(timeout: float | None, work: Callable[[], T]) -> T:
    """Raises TimeoutError if the work takes longer. It is then left to finish on its own."""
    return work() if timeout is None else start(work).result(timeout)


async def off_loop(work: Callable[[], T]) -> T:
    context = copy_context()
    context.run(_callers_loop.set, asyncio.get_running_loop())
    return await asyncio.wrap_future(start(work, context))


def wait_for(awaitable: Awaitable[T], timeout: float) -> T:
    """Awaits from a worker thread: on the loop of the async caller if there is one, else on a new loop."""
    limited = asyncio.wait_for(awaitable, timeout)
    loop = _callers_loop.get()
    return asyncio.run_coroutine_threadsafe(limited, loop).result() if loop else asyncio.run(limited)
