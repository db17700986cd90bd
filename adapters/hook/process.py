"""The background process, which keeps policies and models loaded."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from guardrail._util import system
from guardrail.adapters.hook.client import Reply, address, receive, send
from guardrail.adapters.hook.consent import make_private
from guardrail.adapters.hook.watch import Watch

IDLE_SECONDS = 1800
_LOOK_EVERY_SECONDS = 1
_PATIENCE_SECONDS = 60


def start(folder: str) -> int:
    """Returns a connection. The process listens before it loads, so events queue up meanwhile."""
    from filelock import FileLock

    os.chdir(make_private(Path(folder)))
    with FileLock("start.lock"):
        with suppress(FileNotFoundError, ConnectionRefusedError):  # a parallel hook may have come first
            return system.connect(address())
        Path(address()).unlink(missing_ok=True)
        _ready_mark().unlink(missing_ok=True)
        system.start_listening([sys.executable, "-P", "-m", __name__], address())
        return system.connect(address())


def stop(folder: Path) -> None:
    """Ends every background process by deleting its address, which it watches."""
    for file in folder.glob("*.sock"):
        file.unlink(missing_ok=True)


def retire(folder: str) -> None:
    """Stops a process that gave no answer, so that the next event starts another. One still starting is spared."""
    with suppress(OSError):
        file = Path(folder, address())
        if (folder / _ready_mark()).exists() or time.time() - file.stat().st_mtime > _PATIENCE_SECONDS:
            file.unlink()


def _ready_mark() -> Path:
    return Path(address()).with_suffix(".ready")


def serve(
    listener: system.Listener, answer: Callable[[dict[str, object]], Reply], watch: Watch, idle: float = IDLE_SECONDS
) -> None:
    """Answers clients until it is idle or a watched file changes. An unanswered client starts the next process."""
    from guardrail._util import threads

    working: list[Future[None]] = []
    last_used, connection = time.monotonic(), None
    with closing(listener):
        while time.monotonic() - last_used < idle:
            connection = listener.accept(min(idle, _LOOK_EVERY_SECONDS))
            if watch.has_changed():
                break
            if connection is not None:
                working = [work for work in working if not work.done()]
                working.append(threads.start(partial(_reply, connection, answer)))
                last_used, connection = time.monotonic(), None
    if connection is not None:  # only now, or its client would connect to this process again
        os.close(connection)
    wait(working, _PATIENCE_SECONDS)


def _reply(connection: int, answer: Callable[[dict[str, object]], Reply]) -> None:
    try:
        send(connection, answer(receive(connection)))
    finally:
        os.close(connection)


def main() -> None:
    listener, watch = system.Listener.of_this_process(address()), Watch()
    watch.add([Path(address()).absolute()])
    watch.add_installation()
    from guardrail.adapters.hook.service import Service

    if os.path.exists(address()):  # it may have been stopped before it began to watch
        _ready_mark().touch()
        serve(listener, Service(watch).answer, watch)


if __name__ == "__main__":
    main()
