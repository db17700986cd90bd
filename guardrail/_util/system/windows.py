"""Windows. What is private has an access list that names its owner alone, and the background process has a pipe."""

import _winapi
import msvcrt
import os
import sys
import time

TYPE_CHECKING = False

if TYPE_CHECKING:
    from pathlib import Path
    from queue import SimpleQueue
    from subprocess import Popen
    from typing import Any

assert sys.platform == "win32"  # type checkers stop here on other systems

_POLL_SECONDS = 0.01
_REPLACE_SECONDS = 2
_PIPE_BUFFER_BYTES = 1 << 16
_IDENTIFICATION_ONLY = 0x110000  # SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION: the listener cannot act as us
_REJECT_REMOTE_CLIENTS = 0x8


# Access lists


class _AsOSError:
    """Turns pywin32's own exception into the OSError that callers expect."""

    def __init__(self, name: object) -> None:
        self._name = str(name)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: "Any", _traceback: object) -> None:
        import pywintypes

        if isinstance(error, pywintypes.error):
            raise OSError(None, error.strerror, self._name, error.winerror) from None


def _user() -> "Any":
    import win32security as security

    token = security.OpenProcessToken(_winapi.GetCurrentProcess(), security.TOKEN_QUERY)
    return security.GetTokenInformation(token, security.TokenUser)[0]


def _owner_only(*, inherited: bool = False) -> "Any":
    """Security attributes that give this user everything and take nothing from the parent folder."""
    import win32security as security

    user, attributes = security.ConvertSidToStringSid(_user()), security.SECURITY_ATTRIBUTES()
    text = f"O:{user}D:P(A;{'OICI' * inherited};FA;;;{user})"
    attributes.SECURITY_DESCRIPTOR = security.ConvertStringSecurityDescriptorToSecurityDescriptor(text, 1)
    attributes.bInheritHandle = False
    return attributes


def _set_access(path: "Path", descriptor: "Any") -> None:
    import win32security as security

    is_protected = descriptor.GetSecurityDescriptorControl()[0] & security.SE_DACL_PROTECTED
    what = security.DACL_SECURITY_INFORMATION | (
        security.PROTECTED_DACL_SECURITY_INFORMATION if is_protected else security.UNPROTECTED_DACL_SECURITY_INFORMATION
    )
    entries = descriptor.GetSecurityDescriptorDacl()
    security.SetNamedSecurityInfo(str(path), security.SE_FILE_OBJECT, what, None, None, entries, None)


# Files


def data_folder() -> str:
    return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")


def make_private_folder(folder: "Path") -> None:
    if folder.is_dir():
        return
    import win32file

    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _AsOSError(folder):
            win32file.CreateDirectory(str(folder), _owner_only(inherited=True))
    except FileExistsError:
        if not folder.is_dir():
            raise


def make_private_file(file: "Path") -> None:
    import win32file

    sharing = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
    with _AsOSError(file):
        win32file.CreateFile(str(file), 0, sharing, _owner_only(), win32file.CREATE_NEW, 0, None).Close()


def close_to_others(path: "Path") -> None:
    with _AsOSError(path):
        _set_access(path, _owner_only(inherited=path.is_dir()).SECURITY_DESCRIPTOR)


def copy_permissions(source: "Path", target: "Path") -> None:
    import win32security as security

    with _AsOSError(target):
        what = security.DACL_SECURITY_INFORMATION
        _set_access(target, security.GetNamedSecurityInfo(str(source), security.SE_FILE_OBJECT, what))


def flush_to_disk(file: "Path") -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())


def replace(source: "str | Path", target: "str | Path") -> None:
    """Windows refuses while a reader or a virus scanner has either file open, so this waits for them."""
    from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

    when, until = retry_if_exception_type(PermissionError), stop_after_delay(_REPLACE_SECONDS)
    Retrying(retry=when, stop=until, wait=wait_fixed(_POLL_SECONDS), reraise=True)(os.replace, source, target)


# Processes and the terminal


def peak_memory() -> int:
    import win32process

    return int(win32process.GetProcessMemoryInfo(_winapi.GetCurrentProcess())["PeakWorkingSetSize"])


def kill_with_children(process: "Popen[bytes]") -> None:
    import subprocess

    program = os.path.join(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
    subprocess.run([program, "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    process.kill()


def discard_typed_input() -> None:
    while msvcrt.kbhit():
        msvcrt.getwch()


def read_typed_line(seconds: float) -> str | None:
    started, line = time.monotonic(), ""
    while time.monotonic() - started < seconds:
        if not msvcrt.kbhit():
            time.sleep(_POLL_SECONDS)
        elif (key := msvcrt.getwche()) == "\r":
            msvcrt.putwch("\n")
            return line + "\n"
        else:
            line = line[:-1] if key == "\b" else line + key
    return None


# The background process. The file at `address` holds the name of its pipe, which is random so that nobody can take it
# first. Anybody can take it once the process has ended, so the client also checks who owns the pipe.


def connect(address: str) -> int:
    import win32security as security

    while True:
        with open(address, encoding="utf-8") as file:
            pipe = file.read()
        try:
            access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
            handle = _winapi.CreateFile(pipe, access, 0, 0, _winapi.OPEN_EXISTING, _IDENTIFICATION_ONLY, 0)
            break
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:  # nobody listens, or somebody else does
                raise ConnectionRefusedError(f"Cannot open {pipe}: {error.strerror}") from None
            time.sleep(_POLL_SECONDS / 10)
    try:
        with _AsOSError(pipe):
            found = security.GetSecurityInfo(handle, security.SE_KERNEL_OBJECT, security.OWNER_SECURITY_INFORMATION)
            if found.GetSecurityDescriptorOwner() != _user():
                raise ConnectionRefusedError(f"{pipe} is another user's.")
    except OSError:
        _winapi.CloseHandle(handle)
        raise
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def start_listening(command: list[str], address: str) -> "Popen[bytes]":
    import subprocess

    def start(flags: int) -> "Popen[bytes]":
        quiet, flags = subprocess.DEVNULL, flags | subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, creationflags=flags)

    try:
        process = start(subprocess.CREATE_BREAKAWAY_FROM_JOB)  # or it ends with a job that the host put the hook in
    except PermissionError:  # that job forbids it
        process = start(0)
    while not os.path.exists(address):
        if process.poll() is not None:
            raise ChildProcessError(f"The background process ended with code {process.returncode}.")
        time.sleep(_POLL_SECONDS)
    return process


class Listener:
    """A pipe has no queue of its own, so a thread takes the connections."""

    def __init__(self, address: str) -> None:
        import queue
        import threading

        self._address, self._pipe = os.path.abspath(address), rf"\\.\pipe\guardrail-{os.urandom(16).hex()}"
        self._attributes, self._is_closed = _owner_only(), False
        self._waiting: SimpleQueue[int] = queue.SimpleQueue()
        first = self._new_instance(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)
        self._thread = threading.Thread(target=self._take_connections, args=[first], daemon=True)
        self._thread.start()
        with open(draft := f"{address}.{os.getpid()}", "w", encoding="utf-8") as file:
            file.write(self._pipe)
        os.replace(draft, address)

    @classmethod
    def of_this_process(cls, address: str) -> "Listener":
        return cls(address)

    def accept(self, seconds: float) -> int | None:
        import queue

        try:
            return self._waiting.get(timeout=seconds)
        except queue.Empty:
            return None

    def close(self) -> None:
        from contextlib import suppress

        self._is_closed = True
        while self._thread.is_alive():
            with suppress(OSError):
                open(self._pipe, "rb", buffering=0).close()  # wakes the thread
            self._thread.join(_POLL_SECONDS)
        with suppress(OSError):  # while replies are being finished the pipe is busy, and clients would wait for it
            with open(self._address, encoding="utf-8") as file:
                is_ours = file.read() == self._pipe
            if is_ours:
                os.unlink(self._address)
        while (connection := self.accept(0)) is not None:
            os.close(connection)

    def _new_instance(self, flags: int = 0) -> int:
        import win32pipe

        modes, sizes = (win32pipe.PIPE_ACCESS_DUPLEX | flags, _REJECT_REMOTE_CLIENTS), [_PIPE_BUFFER_BYTES] * 2
        with _AsOSError(self._pipe):
            limit = win32pipe.PIPE_UNLIMITED_INSTANCES
            return int(win32pipe.CreateNamedPipe(self._pipe, *modes, limit, *sizes, 0, self._attributes).Detach())

    def _take_connections(self, instance: int) -> None:
        from contextlib import suppress

        while not self._is_closed:
            with suppress(OSError):  # the client has connected already, or even left
                _winapi.ConnectNamedPipe(instance, False)
            connected, instance = instance, self._new_instance()
            self._waiting.put(msvcrt.open_osfhandle(connected, os.O_NOINHERIT))
        _winapi.CloseHandle(instance)
