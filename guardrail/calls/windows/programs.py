"""Starts a program as Windows does."""

import posixpath
import re
from contextlib import suppress

from guardrail.calls.call import Call, Scope
from guardrail.calls.parts import Stream, Word, Words, program_of, words_of
from guardrail.calls.places import Unreadable
from guardrail.calls.shell.commands import WINDOWS_PROGRAMS, run_command
from guardrail.calls.windows.file_commands import amounts_to
from guardrail.calls.windows.words import as_argument, as_path, spelt_as

_PACKAGE_PROGRAM = re.compile(r"(?i)(.*node_modules/\.bin/[\w.-]+)\.(?:cmd|ps1)")
_VENV_ACTIVATION = re.compile(r"(?i)(.*env[\w.-]{0,20}/(?:scripts|bin)/)activate(?:\.ps1|\.bat)?")
_SORT_OUTPUT = re.compile(r"(?i)/o(?:u|ut|utp|utpu|utput)?")
_DOCUMENT = re.compile(r"(?i)https?://.*|\.{1,2}|.*\.(?:html?|pdf|md|txt|log|png|jpe?g|svg|gif|csv|json|xlsx|docx|sln)")


def run_program(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream:
    """Spells the program and its paths as a POSIX shell would, and hands the command to that reader."""
    first = as_path(words[0], call.facts) if "://" not in words[0].text else words[0]
    if "/" not in first.text and "." in first.text and scope.scene.path(first.text) in call.files:
        first = Word(f"./{first.text}", first.resolved)
    if installed := _PACKAGE_PROGRAM.fullmatch(first.text):
        first = Word(installed[1], first.resolved)
    elif first.text.lower().endswith((".cmd", ".bat")) and "." not in program_of((first,)):  # such as `npm.cmd`
        first = Word(program_of((first,)))
    elif first.resolved and "/" not in first.text and not first.text.lower().endswith((".ps1", ".bat", ".cmd")):
        first = Word(re.sub(r"\.(?:exe|com)$", "", first.text.lower()))
    first = _with_extension(call, first, scope)
    name, arguments = program_of((first,)), words[1:]
    if (script := _VENV_ACTIVATION.fullmatch(first.text[:1000])) and _is_installed(call, first, scope):
        return run_command(call, words_of("source", f"{script[1]}activate"), scope, stdin)
    has_dashes = any(word.is_flag for word in arguments)
    if name in ("more", "fc", "where") or (name == "find" and not has_dashes and arguments[:1] != words_of(".")):
        return run_as_shell_commands(call, name, (first, *arguments), scope, stdin)
    if name == "sort":
        arguments = tuple(Word("-o") if _SORT_OUTPUT.fullmatch(word.text) else word for word in arguments)
    if name in ("time", "timeout", "chcp") and all(re.fullmatch(r"/\w+|-?\d+", word.text) for word in arguments):
        return Stream(text="")
    if name in ("py", "gsudo"):
        first = Word("python" if name == "py" else "sudo")
        arguments = arguments[bool(arguments and re.fullmatch(r"-\d[\d.-]*|-V:.*", arguments[0].text)) :]
    if name not in WINDOWS_PROGRAMS:
        arguments = tuple(as_argument(word, name, call.facts) for word in arguments)
    return run_command(call, (first, *arguments), scope, stdin)


def _is_installed(call: Call, file: Word, scope: Scope) -> bool:
    path = scope.scene.path(file.text)
    return path is not None and path not in call.files and not call.facts.is_fresh(path)


def _with_extension(call: Call, program: Word, scope: Scope) -> Word:
    """`build` may be `build.bat` in this folder."""
    if not posixpath.splitext(program.text)[1] and (path := scope.scene.path(program.text)):
        for extension in (".ps1",) * ("/" in program.text) + (".bat", ".cmd"):
            with suppress(Unreadable):
                if not (path + extension in call.files or call.facts.text_of(path + extension) is not None):
                    continue
            return Word(program.text + extension, program.resolved)
    return program


def open_with_its_program(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream:
    """Opens a document or runs a program, as `start` and `Start-Process` do."""
    if _DOCUMENT.fullmatch(words[0].text[-500:]):
        return run_command(call, (Word("xdg-open"), as_argument(words[0], "", call.facts)), scope, stdin)
    return run_program(call, words, scope, stdin)


def run_as_shell_commands(call: Call, name: str, words: Words, scope: Scope, stdin: Stream) -> Stream:
    """Reads a command such as `del` as the shell commands that it amounts to."""
    if name == "type" and [word.text.lower() for word in words[1:]] == ["nul"]:
        return Stream(text="")
    outputs = []
    for command in amounts_to(name, words[1:], call.facts):
        call.spend(scope.size / 50)
        outputs.append(run_command(call, command, scope.child(spelt_as(scope.scene, words)), stdin))
    return outputs[0] if len(outputs) == 1 else Stream((name,), names=tuple(n for each in outputs for n in each.names))
