"""What a Python call does outside the process."""

import builtins
import re

from guardrail.calls.call import CODE_NOT_SHOWN, Call, Scope
from guardrail.calls.code import actions
from guardrail.calls.code.values import Value, word_of
from guardrail.calls.parts import Part, Stream, Word, words_of
from guardrail.calls.places import is_credential

_PURE_MODULES = frozenset(
    """PIL abc argparse array ast base64 binascii bisect bs4 calendar cmath codecs collections colorsys configparser
    contextlib copy csv dataclasses datetime dateutil decimal difflib dis email enum fnmatch fractions functools gc
    getopt hashlib heapq hmac html importlib.metadata importlib.util inspect io ipaddress itertools json keyword locale
    logging lxml math matplotlib mimetypes mock mpmath networkx numbers numpy operator os.path packaging pandas pkgutil
    platform polars pprint pydantic pytest pytz queue random re scipy seaborn secrets shlex site sklearn statistics
    string struct sympy sys sysconfig textwrap threading time timeit tokenize toml tomli tomllib tqdm traceback types
    typing unicodedata unittest urllib.parse uuid warnings weakref xml yaml zlib zoneinfo""".split()
)
_LEAVES_A_PURE_MODULE = re.compile(r"to_(?:sql|gbq|csv|excel|parquet|pickle)|save\w*|read_\w+")
_TEXT_METHODS = frozenset(name for kind in (str, bytes, re.Match, re.Pattern) for name in dir(kind)) - {"replace"}
_CONTAINER_METHODS = frozenset([*dir(list), *dir(dict), *dir(set), "replace"])
_QUIET_METHODS = _TEXT_METHODS | frozenset(
    """append as_posix astype close commit communicate cpu_count cursor exists extend fetchall fetchmany fetchone flush
    gather getpid getsize is_dir is_file isoformat items json keys max mean min poll raise_for_status read readline
    readlines relative_to reshape rollback seek sleep sort stat std strftime sum tell to_dict tolist total_seconds
    values wait with_name with_suffix""".split()
)
_SHELL_CALLS = re.compile(
    r"os\.(?:system|popen|exec\w+|spawn\w+)|subprocess\.(?:run|Popen|\w*call|\w*output)"
    r"|pexpect\.(?:run|spawn)|asyncio\.create_subprocess_shell|.*\.exec_command|(?:fabric|invoke)\b.*\.(?:run|sudo)"
)
_HTTP_CLIENT = re.compile(r"(?:requests|httpx|aiohttp)(?:\.(?:[sS]ession|\w*Client|ClientSession))?\.\w+")
_PRINTERS = ("print", "pprint", "write", "info", "debug", "warning", "error")
# File operations, as the commands that they amount to. A method of a path takes that path first.
_AS_COMMANDS = {
    "rmtree": "rm -r",
    "unlink": "rm",
    "os.remove": "rm",
    "rmdir": "rmdir",
    "mkdir": "mkdir",
    "makedirs": "mkdir -p",
    "read_text": "cat",
    "read_bytes": "cat",
    "shutil.move": "mv",
    "os.rename": "mv",
    "os.replace": "mv",
    "pathlib.Path.rename": "mv",
    "pathlib.Path.replace": "mv",
    "shutil.copy": "cp",
    "shutil.copy2": "cp",
    "shutil.copyfile": "cp",
    "shutil.copytree": "cp -r",
}


def act(call: Call, scope: Scope, function: Value, arguments: list[Value], named: dict[str | None, Value]) -> Value:
    """Adds the parts, if any, that a call amounts to, and returns its value."""
    scene, name = scope.scene, function.origin
    method, first = name.rpartition(".")[2], [*arguments, Value()][0]
    if on_a_file := _on_a_file(call, scope, function, arguments, named):
        return on_a_file
    if _SHELL_CALLS.fullmatch(name) and arguments:
        actions.run(call, scope, first.words or (word_of(first),), named.get("cwd"), named.get("input"))
        return Value("io.process")
    if name in ("exec", "eval"):
        _evaluate(call, scope, name, first)
    elif name == "os.chdir" and arguments:
        scope.change_folder(word_of(first).text)
    elif _HTTP_CLIENT.fullmatch(name) and method in (*actions.HTTP_METHODS, "request") and arguments:
        verb, url = (word_of(first).text, arguments[1:]) if method == "request" else (method, arguments)
        body = named.get("files") or named.get("data") or named.get("json") or [*url, None, None][1]
        actions.request(call, scope, verb, [*url, Value()][0], body)
        return Value("io.http")
    elif connection := actions.connected(function, [*arguments, *filter(None, map(named.get, ("host", "dsn")))]):
        return connection
    elif method in _PRINTERS and name.startswith(("print", "sys.", "log", "pprint.", "rich.", ".")):
        actions.show(call, scene, arguments)
    elif not _is_pure(function, [*arguments, *named.values()]) and not actions.query(call, scene, function, arguments):
        actions.library_call(call, scene, "python:", function, [*arguments, *named.values()])
    if name in ("dict", "json.dumps", "repr", "sqlalchemy.text", "textwrap.dedent") and arguments:
        return first
    return Value(name, fields=function.fields)


def _on_a_file(
    call: Call, scope: Scope, function: Value, arguments: list[Value], named: dict[str | None, Value]
) -> Value | None:
    scene, name = scope.scene, function.origin
    method = name.rpartition(".")[2]
    is_path_method = name.startswith("pathlib.") or (name.startswith(".") and not arguments)
    operands = [function, *arguments] if is_path_method or method.startswith("write_") else arguments
    if name in ("open", "io.open", "codecs.open", "pathlib.Path.open") or method in ("write_text", "write_bytes"):
        mode = "w" if method != "open" else word_of(named.get("mode") or [*operands, Value(), Value()][1]).text
        file = [*operands, Value()][0]
        if "r" in mode or not re.fullmatch(r"[bt]?[wax][bt+]*", mode):
            actions.on_files(call, scene, "cat", [file])
        if re.fullmatch(r"[bt]?[wax][bt+]*|r[bt]?\+[bt]?", mode):
            actions.write(call, scene, word_of(file), "python", append="a" in mode)
        if method == "write_text" and arguments and word_of(arguments[0]).resolved:
            call.remember(word_of(file), scene, Stream(text=word_of(arguments[0]).text))
        return Value("io.file", (word_of(file),), fields=(("file", file),))
    if name == "io.file.write" and function.words and arguments and word_of(arguments[0]).resolved:
        call.remember(function.words[0], scene, Stream(text=word_of(arguments[0]).text))
    elif name == "urllib.request.urlretrieve" and len(arguments) > 1:
        call.write(word_of(arguments[1]), scene, Stream(("curl",)))
    elif command := _AS_COMMANDS.get(name) or _AS_COMMANDS.get(method):
        return actions.on_files(call, scene, command, operands)
    else:
        return None
    return Value("io.file")


def _evaluate(call: Call, scope: Scope, name: str, code: Value) -> None:
    if word_of(code).resolved and not code.origin:
        call.read("python", word_of(code).text, scope)
    elif re.search(r"decode|url|requests|http", code.origin):
        call.add_unread(f"{name}({code.origin})", scope.scene, CODE_NOT_SHOWN)
    else:
        call.add(Part("code", (Word("python:"), *words_of(name, code.origin or "$code")), scope.scene))


def _is_pure(function: Value, arguments: list[Value]) -> bool:
    """Whether the call stays inside the process."""
    names = function.origin.split(".")
    root, method = names[0], names[-1]
    if method.startswith(("read", "load")) and any(is_credential(word_of(value).text) for value in arguments):
        return False
    if not {"TestClient", "test_client", "APIClient"}.isdisjoint(names):  # its requests stay in the process
        return True
    if function.origin in ("asyncio.run", "sqlalchemy.text"):
        return True
    if root in _PURE_MODULES or ".".join(names[:2]) in _PURE_MODULES:
        return not _LEAVES_A_PURE_MODULE.fullmatch(method) or root == "io"
    if len(names) == 1 or (root == "local" and len(names) < 3) or method in _QUIET_METHODS:
        return True
    if method in _CONTAINER_METHODS:
        return root in ("", "local") or hasattr(builtins, root) or names[-2] in (*_QUIET_METHODS, "environ")
    is_constructor = re.fullmatch(r"[A-Z]+[a-z]\w*", method) and not actions.telling(arguments)
    return bool(is_constructor) or method.startswith(("assert", "__"))
