"""The process that a host starts for each event. It hands the event to the background process, and prints the reply.

Its start-up is most of a hook's cost, so the usual path imports only what is compiled into Python.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys
import time
from binascii import crc32

# Each coding agent's module in `hosts`, and the variable that moves its settings. The first is the default.
HOST_VARIABLES = {
    "claude": "CLAUDE_CONFIG_DIR",
    "codex": "CODEX_HOME",
    "gemini": "GEMINI_CLI_HOME",
}
DEFAULT_TIMEOUT = 8.0
MIN_TIMEOUT, MAX_TIMEOUT = 0.01, 3600
MAX_EVENT_BYTES = 32_000_000
# The variables that the background process reads for itself, by how their names begin.
_INHERITED = ("HOME", *HOST_VARIABLES.values(), "OPENAI_API_KEY", "TYPESAFE_API_KEY", "PG")
_ATTEMPTS = 3  # a background process may be on its way out

Reply = tuple[int, str, str]  # exit code, stdout, stderr


class _OutOfTime(BaseException):
    """Not an Exception, so that nothing on the way catches it."""


def parse_options(arguments: list[str]) -> dict[str, object] | None:
    """None for whatever the full command line has to handle: subcommands, help and mistakes."""
    options: dict[str, object] = {}
    words = iter(arguments)
    try:
        for word in words:
            if word == "--skip-prompts":
                options["skip_prompts"] = True
            elif word in ("--policy", "--model"):
                options[word[2:]] = next(words)
            elif word == "--host" and (host := next(words)) in HOST_VARIABLES:
                options["host"] = host
            elif word == "--timeout" and MIN_TIMEOUT <= (seconds := float(next(words))) <= MAX_TIMEOUT:
                options["timeout"] = seconds
            else:
                return None
    except (StopIteration, ValueError):
        return None
    return options


def run(options: dict[str, object]) -> None:
    """Answers the event on stdin and ends the process. Hosts run the call if a hook crashes or is late."""
    event, seconds = b"", float(str(options.pop("timeout", DEFAULT_TIMEOUT)))
    try:
        _signal.signal(_signal.SIGALRM, _interrupt)
        _signal.setitimer(_signal.ITIMER_REAL, seconds)
        try:
            deadline = time.time() + seconds
            event = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
            request = {**options, "event": event, "deadline": deadline, "folder": _working_folder()}
            request["policy"] = options.get("policy") or os.environ.get("GUARDRAIL_POLICY")
            request["environment"] = dict(os.environ)
            code, out, errors = _answer(request)
        finally:
            _signal.setitimer(_signal.ITIMER_REAL, 0)
    except BaseException as error:
        from guardrail.adapters.hook.events import failure
        from guardrail.adapters.hook.process import retire

        if (late := isinstance(error, _OutOfTime)) and event:
            retire(hook_folder())
        cause = f"It timed out after {seconds:g} s." if late else f"It failed ({type(error).__name__}: {error})."
        code, out, errors = failure(event, str(options.get("host") or ""), cause)
    print(out, end="", flush=True)
    print(errors, end="", file=sys.stderr, flush=True)
    os._exit(code)  # an orderly shutdown takes longer than the decision


def hook_folder() -> str:
    """`guardrail_home() / HOOK_FOLDER`, without the libraries that that takes."""
    shared = os.path.expanduser("~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share")
    data = os.environ.get("XDG_DATA_HOME", "").strip() or shared
    return os.path.abspath(os.path.expanduser(os.environ.get("GUARDRAIL_HOME") or f"{data}/guardrail") + "/hook")


def socket_name() -> str:
    """One for each installation and environment. It is relative, since a socket's path has 108 bytes at most."""
    variables = sorted((name, os.environ[name]) for name in os.environ if name.startswith(_INHERITED))
    return f"{crc32(ascii((sys.prefix, __file__, variables)).encode()):08x}.sock"


def connect() -> _socket.socket:
    """To the socket in the current folder."""
    if os.stat(".").st_uid != os.geteuid():
        raise PermissionError("The hook's folder is another user's.")
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(socket_name())
    return connection


def _answer(request: dict[str, object]) -> Reply:
    folder = hook_folder()
    if os.environ.get("GUARDRAIL_HOME"):  # it may be relative, and the current folder is about to change
        os.environ["GUARDRAIL_HOME"] = os.path.dirname(folder)
    for _ in range(_ATTEMPTS):
        try:
            connection = _connect_or_start(folder)
            connection.sendall(marshal.dumps(request))
            connection.shutdown(_socket.SHUT_WR)
            reply: Reply = marshal.loads(b"".join(iter(lambda: connection.recv(65536), b"")))  # noqa: B023
            return reply
        except (OSError, EOFError):
            continue
    from guardrail.adapters.hook.service import Service  # slow, but it works on a full or read-only disk

    return Service().answer(request)


def _connect_or_start(folder: str) -> _socket.socket:
    try:
        os.chdir(folder)
        return connect()
    except (FileNotFoundError, ConnectionRefusedError):
        from guardrail.adapters.hook.process import start

        return start(folder)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # the agent has deleted it
        return "/"


def _interrupt(*_: object) -> None:
    raise _OutOfTime
