"""Linux and macOS."""

import _socket
import os
import sys

TYPE_CHECKING = False

if TYPE_CHECKING:
    from pathlib import Path
    from subprocess import Popen

assert sys.platform != "win32"


# Files


def data_folder() -> str:
    """Where platformdirs puts programs' data, without the time that importing it takes."""
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.environ.get("XDG_DATA_HOME", "").strip() or os.path.expanduser(usual)


def make_private_folder(folder: "Path") -> None:
    """Makes a folder that only its owner can open. One that exists is left as it is."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def make_private_file(file: "Path") -> None:
    """Makes an empty file that only its owner can open, or raises FileExistsError."""
    file.touch(0o600, exist_ok=False)


def close_to_others(path: "Path") -> None:
    path.chmod(0o700 if path.is_dir() else 0o600)


def copy_permissions(source: "Path", target: "Path") -> None:
    target.chmod(source.stat().st_mode & 0o7777)


def flush_to_disk(file: "Path") -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())


def replace(source: "str | Path", target: "str | Path") -> None:
    """Renames in one step, even if others are reading the target."""
    os.replace(source, target)


# Processes and the terminal


def peak_memory() -> int:
    """Returns the most memory that this process has used, in bytes."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def kill_with_children(process: "Popen[bytes]") -> None:
    """The process must have been started with `start_new_session`."""
    import signal

    os.killpg(process.pid, signal.SIGKILL)


def discard_typed_input() -> None:
    while read_typed_line(0):
        pass


def read_typed_line(seconds: float) -> str | None:
    """A line from the terminal, or None if none has come in that time."""
    import select

    return sys.stdin.readline() if select.select([sys.stdin], [], [], seconds)[0] else None


# A background process that only its owner can reach. Its `address` is a file in the current folder, which is private.
# A connection is a file descriptor.


def connect(address: str) -> int:
    """Raises FileNotFoundError or ConnectionRefusedError if nobody listens, and PermissionError if a stranger may."""
    if os.stat(".").st_uid != os.geteuid():
        raise PermissionError("The hook's folder is another user's.")
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(address)
        return connection.detach()
    finally:
        connection.close()


def start_listening(command: list[str], address: str) -> "Popen[bytes]":
    """Starts a process that outlives this one and calls `Listener.of_this_process`. Returns once one can connect."""
    from subprocess import DEVNULL, Popen

    listener = Listener(address)
    try:
        return Popen(command, stdin=listener.socket.fileno(), stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    finally:
        listener.close()


class Listener:
    """Connections queue up from the moment it is made."""

    def __init__(self, address: str, descriptor: int | None = None) -> None:
        import socket

        self.socket = socket.socket(socket.AF_UNIX, fileno=descriptor)
        if descriptor is None:
            self.socket.bind(address)
            os.chmod(address, 0o600)
            self.socket.listen(socket.SOMAXCONN)

    @classmethod
    def of_this_process(cls, address: str) -> "Listener":
        return cls(address, sys.stdin.fileno())

    def accept(self, seconds: float) -> int | None:
        self.socket.settimeout(seconds)
        try:
            return self.socket.accept()[0].detach()
        except TimeoutError:
            return None

    def close(self) -> None:
        self.socket.close()
