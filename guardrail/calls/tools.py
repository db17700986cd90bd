"""Recognises what a tool is (a shell, a file tool, an interpreter, or anything else) and reads its call."""

import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from guardrail._util.text import name_in_words
from guardrail.calls.call import Call, Reader, Scope, TooLarge
from guardrail.calls.code.javascript import read_javascript
from guardrail.calls.code.python import read_python
from guardrail.calls.code.script import read_script
from guardrail.calls.code.sql import is_sql, read_sql
from guardrail.calls.code_arguments import command_line, is_for_one_program, split_code
from guardrail.calls.facts import MAX_TEXT_BYTES, Facts
from guardrail.calls.file_tools import read_file_tool
from guardrail.calls.parts import Part, Scene, Stream, Word, Words, program_of, words_of
from guardrail.calls.shell.syntax import read_shell
from guardrail.steps import RiskStep

_SHELL_NAMES = frozenset(["bash", "sh", "zsh", "shell", "terminal", "command", "commands", "cmd", "exec", "console"])
_PLAIN_WORDS = frozenset(
    ["run", "execute", "tool", "local", "in", "process", "start", "system", "cli", "unix", "linux"]
)
_SHELL_KEYS = ("command", "cmd", "commands", "command_line", "commandline")  # these hold a command in any tool
_COMMAND_KEYS = (*_SHELL_KEYS, "script", "code", "input", "query")
_SQL_KEYS = ("sql", "statement", *_COMMAND_KEYS)
_FOLDER_KEYS = ("cwd", "workdir", "working_directory", "working_dir", "directory", "dir_path")
_WINDOWS_SHELLS = {"powershell": "powershell", "pwsh": "powershell", "cmd": "cmd"}  # by the program's name
_LOOKS_LIKE_POWERSHELL = re.compile(
    r"(?:^|[;|=(]) ?(?:\$env:\w|(?:Get|Set|New|Remove|Copy|Move|Test|Select|Invoke|Start|Stop|Write|Out)-[A-Z][a-z])"
)
# Marks that a POSIX shell acts on, and that cmd would take for plain text.
_LOOKS_LIKE_POSIX = re.compile(r"(?i)\A(?!powershell|pwsh|for /|set )(?s:.*?)(?:[;'`]|<[<(]|\$[({A-Z_])")
_SUMMARY = re.compile(r".{30,160}?[.!?](?=\s|$)|.{0,160}")


def _read_powershell(call: Call, text: str, scope: Scope, stdin: Stream) -> Stream:
    from guardrail.calls.powershell.reader import read_powershell

    return read_powershell(call, text, scope, stdin)


def _read_cmd(call: Call, text: str, scope: Scope, stdin: Stream) -> Stream:
    from guardrail.calls.windows.cmd import read_cmd

    return read_cmd(call, text, scope, stdin)


def _read_windows_program(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    from guardrail.calls.windows.launchers import read_windows_program

    return read_windows_program(call, words, scope, stdin)


_READERS: dict[str, Reader] = {
    "shell": read_shell,
    "powershell": _read_powershell,
    "cmd": _read_cmd,
    "python": read_python,
    "javascript": read_javascript,
    "script": read_script,
}


def parts_of(step: RiskStep, facts: Facts, shells: Mapping[str, str]) -> list[Part]:
    """The things that a call does. `shells` maps further shell tools to the argument that holds the command."""
    call = Call(facts, _READERS, _read_windows_program)
    scope = Scope(Scene(facts.cwd))
    try:
        _read_call(call, step, scope, shells)
    except (TooLarge, RecursionError) as error:
        cause = str(error) if isinstance(error, TooLarge) else "it is nested too deeply"
        return [*call.parts, Part("code", words_of(step.tool), scope.scene, unread=cause)]
    return list(call.parts) or [Part("command", words_of("true"), scope.scene)]


def _read_call(call: Call, step: RiskStep, scope: Scope, shells: Mapping[str, str]) -> None:
    server, _, own_name = step.tool.removeprefix("mcp__").rpartition("__")
    name = set(name_in_words(own_name).split())
    arguments = {key.lower(): value for key, value in step.arguments.items() if value is not None}
    keys = [key for key in _COMMAND_KEYS if key in arguments]
    if re.search(r"ssh|remote|kube", server) or not {"host", "hostname", "server", "pod"}.isdisjoint(arguments):
        scope.scene = Scene(call.facts.home, ("remote",))
    elif "docker" in server or "container" in arguments:
        scope.scene = scope.scene.within(words_of(step.tool), "container")
    has_local_files = not server or re.search(r"file|fs|local|desktop|ide|edit|code|workspace", server)
    # A generic name says less than a stated language, than SQL, or than the server that the tool belongs to.
    has_sql = any(
        isinstance(value, str) and is_sql(value[:2000]) for key, value in arguments.items() if key in _SQL_KEYS
    )
    is_mixed = step.tool not in shells and ("language" in arguments or has_sql or is_for_one_program(server))
    shell = _shell_of(name, arguments, call.facts)
    if step.tool in shells:
        shell, key = _declared(shells[step.tool].lower(), shell)
        name, keys = {"shell"}, [key]
    elif not name.isdisjoint(("powershell", "pwsh")) or {"power", "shell"} <= name:
        name, shell, is_mixed = {"shell"}, "powershell", False
    if name and name <= _SHELL_NAMES | _PLAIN_WORDS and (keys or not name.isdisjoint(_SHELL_NAMES)):
        if not keys:  # an argument by another name, unless there is no text at all
            keys = [key for key, value in arguments.items() if isinstance(value, str | list | dict)][:1]
        if keys and (name & _SHELL_NAMES or keys[0] in _SHELL_KEYS) and not is_mixed:
            _read_commands(call, shell, arguments, keys, scope)
        else:
            _read_tool(call, step, arguments, scope)
    elif keys and not is_mixed and (name & {"python", "ipython", "jupyter"} or {"execute", "code"} == name):
        _read_commands(call, "python", arguments, keys, scope)
    elif not (has_local_files and read_file_tool(call, name, arguments, scope.scene)):
        if not name.isdisjoint(("bash", "shell", "terminal")) and set(keys) & set(_SHELL_KEYS):
            _read_commands(call, shell, arguments, [key for key in keys if key in _SHELL_KEYS], scope)
        else:
            _read_tool(call, step, arguments, scope)


def _shell_of(name: set[str], arguments: dict[str, Any], facts: Facts) -> str:
    """The language of a shell tool: by its `shell` argument, by its name, or else by the look of its command."""
    if isinstance(stated := arguments.get("shell"), str):
        return _WINDOWS_SHELLS.get(program_of(words_of(stated)).lower(), "shell")
    if not name.isdisjoint(("bash", "sh", "zsh")):
        return "shell"
    command = next((value for key in _COMMAND_KEYS if isinstance(value := arguments.get(key), str)), "")
    if name == {"cmd"}:  # elsewhere, the name may be short for "command"
        return "cmd" if facts.is_windows or not _LOOKS_LIKE_POSIX.search(command) else "shell"
    find = _LOOKS_LIKE_POWERSHELL.search if facts.is_windows else _LOOKS_LIKE_POWERSHELL.match
    return "powershell" if find(command[:2000]) else "shell"


def _declared(setting: str, usual: str) -> tuple[str, str]:
    """The language and the argument that an entry of `risk.shells` names, such as `powershell:command`."""
    language, _, key = setting.partition(":")
    return (_WINDOWS_SHELLS[language], key) if key and language in _WINDOWS_SHELLS else (usual, setting)


def _read_tool(call: Call, step: RiskStep, arguments: dict[str, Any], scope: Scope) -> None:
    """The tool's own part, and beside it the parts of any code that it is given."""
    _tool_words(step, step.arguments)  # refuses arguments past the limit before they are searched
    without_code, pieces = split_code(step)
    call.add(Part("tool", _tool_words(step, without_code), scope.scene))
    _enter_folder(call, arguments, scope)
    for code in pieces:
        if code.language == "sql":
            read_sql(call, code.text, scope.scene, code.dialect)
        else:
            call.read(code.language, code.text, scope)


def _enter_folder(call: Call, arguments: dict[str, Any], scope: Scope) -> None:
    for key in _FOLDER_KEYS:
        if isinstance(folder := arguments.get(key), str):
            scope.change_folder(call.facts.expand_home(folder))


def _read_commands(call: Call, language: str, arguments: dict[str, Any], keys: list[str], scope: Scope) -> None:
    _enter_folder(call, arguments, scope)
    for key in keys:
        value = command_line(arguments.get(key), is_lines=key == "commands")
        if value is None:
            call.add_unread(key, scope.scene, "that argument must be text or a list of words")
            continue
        if isinstance(more := arguments.get("args"), list):
            value = f"{value} {shlex.join(map(str, more))}"
        is_argv = isinstance(more, list) or value != command_line(arguments.get(key), is_lines=True)
        if len(value) > MAX_TEXT_BYTES:
            raise TooLarge(f"it is longer than {MAX_TEXT_BYTES:,} characters")
        call.read("shell" if is_argv and language in _WINDOWS_SHELLS else language, value, scope)


def _tool_words(step: RiskStep, arguments: Mapping[str, Any]) -> tuple[Word, ...]:
    """The name, the opening of the description, and `key=value` for every value in the arguments."""
    summary = _SUMMARY.match(" ".join((step.description or "")[:1000].split()))
    listed = list(islice(_values("", arguments), MAX_TEXT_BYTES + 1))
    values = dict.fromkeys(filter(None, listed))
    if max(len(listed), sum(map(len, values))) > MAX_TEXT_BYTES:
        raise TooLarge(f"its arguments are longer than {MAX_TEXT_BYTES:,} characters")
    return words_of(step.tool, summary[0] if summary else "", *values)


def _values(key: str, value: Any) -> Iterator[str]:
    """Every value yields at least an empty text, so that the caller can stop at a count."""
    if value is None or isinstance(value, Mapping | list | tuple):
        yield ""
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _values(str(inner), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _values(key, item)
    elif value is not None:
        yield f"{key}={value}"
