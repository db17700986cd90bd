"""The process that a host starts for each event. It hands the event to the background process, and prints the reply.

Its start-up is most of a hook's cost, so the usual path imports only what is compiled into Python.
"""

import _imp
import _thread
import marshal
import os
import sys
import time

from guardrail._util import system

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any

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
_INHERITED = ("HOME", "USERPROFILE", *HOST_VARIABLES.values(), "OPENAI_API_KEY", "TYPESAFE_API_KEY", "PG")
_ATTEMPTS = 3  # a background process may be on its way out
_LENGTH_BYTES = 4  # before each message

Reply = tuple[int, str, str]  # exit code, stdout, stderr


def parse_options(arguments: list[str]) -> dict[str, object] | None:
    """Returns None for what is left to the full command line: subcommands, help and mistakes."""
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
    deadline, replying = time.time() + seconds, _thread.allocate_lock()  # whichever thread gets the lock replies

    def fail(cause: str, *, is_late: bool = False) -> None:
        replying.acquire()
        try:
            from guardrail.adapters.hook.events import failure
            from guardrail.adapters.hook.process import retire

            if is_late and event:
                retire(hook_folder())
            _exit_with(*failure(event, str(options.get("host") or ""), cause))
        except BaseException as error:
            _exit_with(2, "", f"Guardrail could not judge this call. {cause} Replying failed too ({error!r}).\n")

    def keep_deadline() -> None:
        time.sleep(seconds)
        fail(f"It timed out after {seconds:g} s.", is_late=True)

    try:
        _thread.start_new_thread(keep_deadline, ())
        event = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
        request = {**options, "event": event, "deadline": deadline, "folder": _working_folder()}
        request["policy"] = options.get("policy") or os.environ.get("GUARDRAIL_POLICY")
        request["environment"] = dict(os.environ)
        reply = _answer(request)
    except BaseException as error:
        fail(f"It failed ({type(error).__name__}: {error}).")
    replying.acquire()
    _exit_with(*reply)


def hook_folder() -> str:
    """Returns the same as `guardrail_home() / HOOK_FOLDER`, without its slow imports."""
    home = os.environ.get("GUARDRAIL_HOME") or f"{system.data_folder()}/guardrail"
    return os.path.abspath(os.path.expanduser(home) + "/hook")


def address() -> str:
    """Names a socket for this installation and environment. It is relative, as a path may have only 108 bytes."""
    variables = sorted((name, os.environ[name]) for name in os.environ if name.startswith(_INHERITED))
    return _imp.source_hash(0, ascii((sys.prefix, __file__, variables)).encode()).hex() + ".sock"


def send(connection: int, message: "Any") -> None:
    content = marshal.dumps(message)
    with open(connection, "wb", closefd=False) as outgoing:
        outgoing.write(len(content).to_bytes(_LENGTH_BYTES) + content)


def receive(connection: int) -> "Any":
    """Raises EOFError if the other side has hung up."""
    with open(connection, "rb", closefd=False) as incoming:
        return marshal.loads(incoming.read(int.from_bytes(incoming.read(_LENGTH_BYTES))))


def _answer(request: dict[str, object]) -> Reply:
    folder = hook_folder()
    if os.environ.get("GUARDRAIL_HOME"):  # it may be relative, and the current folder is about to change
        os.environ["GUARDRAIL_HOME"] = os.path.dirname(folder)
    for _ in range(_ATTEMPTS):
        try:
            send(connection := _connect_or_start(folder), request)
            reply: Reply = receive(connection)
            return reply
        except (OSError, EOFError):
            continue
    from guardrail.adapters.hook.service import Service  # slow, but it works on a full or read-only disk

    return Service().answer(request)


def _connect_or_start(folder: str) -> int:
    try:
        os.chdir(folder)
        return system.connect(address())
    except (FileNotFoundError, ConnectionRefusedError):
        from guardrail.adapters.hook.process import start

        return start(folder)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # the agent has deleted it
        return "/"


def _exit_with(code: int, out: str, errors: str) -> None:
    print(out, end="", flush=True)
    print(errors, end="", file=sys.stderr, flush=True)
    os._exit(code)  # an orderly shutdown takes longer than the decision
