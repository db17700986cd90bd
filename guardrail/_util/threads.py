"""Running blocking work with a deadline, or away from the event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import Context, ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("guardrail_loop", default=None)


def start(work: Callable[[], T], context: Context | None = None) -> Future[T]:
    """Runs on a thread of its own, which neither starves a pool while it waits nor keeps the process alive."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result((context or Context()).run(work))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="guardrail", daemon=True).start()
    return future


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
