"""The background process, which keeps policies and models loaded."""

import fcntl
import marshal
import os
import socket
import subprocess
import sys
import time
from _socket import SocketType
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from guardrail.adapters.hook.client import Reply, connect, socket_name
from guardrail.adapters.hook.consent import make_private
from guardrail.adapters.hook.watch import Watch

IDLE_SECONDS = 1800
_LOOK_EVERY_SECONDS = 1
_PATIENCE_SECONDS = 60


def start(folder: str) -> SocketType:
    """Returns a connection. The socket listens before the process starts, so events queue up while it loads."""
    os.chdir(make_private(Path(folder)))
    with open("start.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(FileNotFoundError, ConnectionRefusedError):  # a parallel hook may have come first
            return connect()
        Path(socket_name()).unlink(missing_ok=True)
        _ready_mark().unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(socket_name())
            os.chmod(socket_name(), 0o600)
            listener.listen(socket.SOMAXCONN)
            command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            subprocess.Popen(command, stdin=listener.fileno(), stdout=quiet, stderr=quiet, start_new_session=True)
            return connect()


def stop(folder: Path) -> None:
    """A process ends once its socket is gone."""
    for file in folder.glob("*.sock"):
        file.unlink(missing_ok=True)


def retire(folder: str) -> None:
    """Has the next event replace a process that gave no answer, unless it may still be starting."""
    with suppress(OSError):
        address = Path(folder, socket_name())
        if (folder / _ready_mark()).exists() or time.time() - address.stat().st_mtime > _PATIENCE_SECONDS:
            address.unlink()


def _ready_mark() -> Path:
    return Path(socket_name()).with_suffix(".ready")


def serve(
    listener: socket.socket, answer: Callable[[dict[str, object]], Reply], watch: Watch, idle: float = IDLE_SECONDS
) -> None:
    """Until it is idle or a watched file changes. A client that is then left unanswered starts the successor."""
    from guardrail._util import threads

    working: list[Future[None]] = []
    last_used, connection = time.monotonic(), None
    listener.settimeout(min(idle, _LOOK_EVERY_SECONDS))
    with listener:
        while time.monotonic() - last_used < idle:
            with suppress(TimeoutError):
                connection, _ = listener.accept()
            if watch.has_changed():
                break
            if connection:
                working = [work for work in working if not work.done()]
                working.append(threads.start(partial(_reply, connection, answer)))
                last_used, connection = time.monotonic(), None
    if connection:  # only now, or its client would connect to this process again
        connection.close()
    wait(working, _PATIENCE_SECONDS)


def _reply(connection: socket.socket, answer: Callable[[dict[str, object]], Reply]) -> None:
    connection.settimeout(_PATIENCE_SECONDS)
    with connection, connection.makefile("rb") as incoming:
        connection.sendall(marshal.dumps(answer(marshal.loads(incoming.read()))))


def main() -> None:
    listener, watch = socket.socket(fileno=sys.stdin.fileno()), Watch()
    watch.add([Path(socket_name()).absolute()])
    watch.add_installation()
    from guardrail.adapters.hook.service import Service

    if os.path.exists(socket_name()):  # it may have been stopped before it began to watch
        _ready_mark().touch()
        serve(listener, Service(watch).answer, watch)


if __name__ == "__main__":
    main()
