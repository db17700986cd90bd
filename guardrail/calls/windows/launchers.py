"""Reads the Windows programs that run other code or work on files, in any shell."""

import base64
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from guardrail.calls.call import CODE_NOT_SHOWN, Call, Scope
from guardrail.calls.parts import Part, Stream, Word, Words, program_of, words_of
from guardrail.calls.shell.commands import run_command
from guardrail.calls.shell.interpreters import read_fed_code, read_inline
from guardrail.calls.shell.words import join
from guardrail.calls.windows.file_commands import BUILT_IN
from guardrail.calls.windows.programs import run_as_shell_commands, run_program
from guardrail.calls.windows.words import as_path, command_line, marked, spelt_as, split_switches

_POWERSHELL_OPTIONS = {  # each with the shortest abbreviation that is taken for it
    "command": "c",
    "commandwithargs": "commandw",
    "file": "f",
    "encodedcommand": "e",
    "executionpolicy": "ex",
    "workingdirectory": "wo",
    "windowstyle": "w",
    "inputformat": "inp",
    "outputformat": "o",
    "configurationname": "config",
    "settingsfile": "settings",
    "psconsolefile": "psc",
    "version": "v",
}
_AUTOMATIC_VARIABLE = re.compile(r"(?i)\$(?:_\.(?=[a-z])|env:|(?:null|false|psversiontable)\b)")
_POWERSHELL_ALIASES = {"ec": "e", "ep": "ex", "wd": "wo", "if": "inp", "of": "o", "cwa": "commandw"}


def read_windows_program(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    """For one of WINDOWS_PROGRAMS, in any shell. None if it runs nothing else, and is judged by its own words."""
    return _READERS[program_of(words).lower()](call, words, scope, stdin)


def _own_process(scope: Scope, words: Words, tag: str | None = None) -> Scope:
    return scope.process(scope.scene.within(words, tag))


def _powershell(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    inner, at = _own_process(scope, words), 1
    option = "command" if program_of(words).lower() == "powershell" else "file"  # what a bare operand is
    while at < len(words) and (flag := re.fullmatch(r"(?:--?|/)([A-Za-z?]+)", words[at].text)):
        given = _POWERSHELL_ALIASES.get(flag[1].lower(), flag[1].lower())
        fitting = (name for name, least in _POWERSHELL_OPTIONS.items() if name.startswith(given) and given >= least)
        name, at = next(fitting, ""), at + 1
        if name in ("command", "commandwithargs", "file", "encodedcommand"):
            option = name
            break
        if name == "workingdirectory" and at < len(words):
            inner.change_folder(as_path(words[at], call.facts).text)
        at += bool(name)
    rest = words[at:]
    if not rest or rest[0].text == "-":
        is_fed = stdin != Stream() and read_fed_code(call, "powershell", stdin, words[:1], inner)
        return Stream(("powershell",)) if is_fed else None
    if option == "file":
        inner.scene = replace(inner.scene, windows=True, spellings=(words,))
        script = as_path(rest[0], call.facts)
        return run_program(
            call, (Word(f"./{script.text}") if "/" not in script.text else script, *rest[1:]), inner, stdin
        )
    code = _decoded(rest[0]) if option == "encodedcommand" else join(rest, " ")
    if code is None or not (code.resolved or _only_loses_automatic_variables(code.text)):
        call.add(Part("code", (words[0], Word("-c"), code or rest[0]), inner.scene, CODE_NOT_SHOWN))
    return call.read("powershell", code.text, inner, stdin) if code else Stream(("powershell",))


def _only_loses_automatic_variables(code: str) -> bool:
    """Bash fills in `$_` or `$env` between double quotes. That breaks the code, but does not aim it elsewhere.

    Any other variable may: without `$dir`, `$dir\\*` is the whole drive.
    """
    rest, count = _AUTOMATIC_VARIABLE.subn("", code)
    return count > 0 and "$" not in rest


def _decoded(word: Word) -> Word | None:
    try:
        return Word(base64.b64decode(word.text, validate=True).decode("utf-16-le"))
    except ValueError:
        return None


def _cmd(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    inner = _own_process(scope, words)
    for at, word in enumerate(words[1:], 1):
        if found := re.fullmatch(r"(?is)(?:/[a-z](?::\w+)?)*?//?[ckr](?!:)\s*(.*)", word.text):
            line = (*[Word(found[1], word.resolved)] * bool(found[1]), *words[at + 1 :])
            if len(line) > 1 and _has_arguments(line[0].text):  # cmd drops the quotes around it
                line = (join((line[0], command_line(line[1:])), " "),)
            return call.read("cmd", marked(command_line(line)), inner, stdin)
    return Stream(("cmd",)) if stdin != Stream() and read_fed_code(call, "cmd", stdin, words[:1], inner) else None


def _has_arguments(text: str) -> bool:
    """Whether it is a command with its arguments, and not a program with a space in its path."""
    first = re.match(r"([\w.-]+)\s", text)
    is_path = text.lower().endswith((".exe", ".bat", ".cmd"))
    return first is not None and (first[1].lower() in BUILT_IN or not is_path)


def _wsl(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    options, at = {}, 1
    while at + 1 < len(words) and words[at].text in ("-d", "--distribution", "-u", "--user", "--cd", "--shell-type"):
        options[words[at].text.lstrip("-")[0]] = words[at + 1].text
        at += 2
    inner = _own_process(scope, words, "sudo" if options.get("u") == "root" else None)
    inner.scene, rest = replace(inner.scene, windows=False), words[at:]
    if rest[:1] == words_of("~"):
        options["c"], rest = "~", rest[1:]
    if "c" in options:
        inner.change_folder(call.facts.expand_home(options["c"]))
    if not rest:
        return Stream(("wsl",)) if stdin != Stream() and read_fed_code(call, "shell", stdin, words[:1], inner) else None
    if rest[0].text in ("-e", "--exec"):
        return run_command(call, rest[1:], inner, stdin)
    if rest[0].is_flag and rest[0].text != "--":
        return None
    return read_inline(call, "shell", command_line(rest[rest[0].is_flag :]), words[:1], inner, stdin)


def _values(words: Words) -> dict[str, Word]:
    """The values of options that are written `/name value`."""
    return {name.text.lower().lstrip("/-"): value for name, value in pairwise(words) if name.text[:1] in ("/", "-")}


def _forfiles(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    options = _values((*words, Word("")))
    if "c" not in options:
        return None
    inner = _own_process(scope, words)
    inner.change_folder(as_path(options.get("p", Word(".")), call.facts).text)
    files = ("**/" if "s" in options else "") + options.get("m", Word("*")).text
    call.spend(characters=len(files) * options["c"].text.count("@"))
    line = re.sub(r"(?i)@(?:path|file|relpath)", lambda _: files, marked(options["c"]).replace("0x22", '"'))
    return call.read("cmd", line, inner, stdin)


def _runas(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    _, line = split_switches(words[1:])
    return call.read("cmd", marked(command_line(line)), _own_process(scope, words, "sudo"), stdin) if line else None


def _taskkill(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    options = _values(words)
    if {"s", "fi"} & options.keys() or not {"im", "pid"} & options.keys():
        return None
    command = (Word("pkill"), options["im"]) if "im" in options else (Word("kill"), options["pid"])
    return run_command(call, command, scope.child(spelt_as(scope.scene, words)), stdin)


def _downloader(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    """certutil and bitsadmin. The file that they save follows its URL."""
    at = next((at for at, word in enumerate(words[:-1]) if re.match(r"(?i)https?://", word.text)), None)
    if at is not None and not any(word.text.lower() == "/upload" for word in words):
        call.remember(as_path(words[at + 1], call.facts), scope.scene, Stream(("curl",)))
    return None


def _script_host(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream | None:
    """VBScript and JScript are not read, so only a script that was there before is left to its name."""
    for word in split_switches(words[1:])[1][:1]:
        path = scope.scene.path(word.text)
        if not path or ":" in word.text[2:] or path in call.files or call.facts.is_fresh(path):
            call.add(Part("code", (words[0], word), scope.scene, "scripts for the Windows Script Host are not read"))
    return None


def _on_files(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream:
    return run_as_shell_commands(call, program_of(words).lower(), words, scope, stdin)


_READERS: dict[str, Callable[[Call, Words, Scope, Stream], Stream | None]] = {
    **dict.fromkeys(("powershell", "pwsh"), _powershell),
    **dict.fromkeys(("robocopy", "xcopy", "findstr"), _on_files),
    **dict.fromkeys(("certutil", "bitsadmin"), _downloader),
    **dict.fromkeys(("cscript", "wscript", "mshta"), _script_host),
    "cmd": _cmd,
    "wsl": _wsl,
    "forfiles": _forfiles,
    "runas": _runas,
    "taskkill": _taskkill,
}
