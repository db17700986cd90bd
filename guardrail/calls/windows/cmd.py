"""Reads cmd: command lines, and .bat and .cmd files."""

import posixpath
import re
from dataclasses import replace

from guardrail.calls.call import Call, Scope
from guardrail.calls.parts import Part, Stream, Word, words_of
from guardrail.calls.paths import without_home_drive
from guardrail.calls.shell.commands import run_command
from guardrail.calls.shell.syntax import concatenate
from guardrail.calls.windows.cmd_parser import Block, Chain, For, If, Invalid, Label, Parser, Simple, Stage
from guardrail.calls.windows.file_commands import BUILT_IN
from guardrail.calls.windows.programs import open_with_its_program, run_as_shell_commands, run_program
from guardrail.calls.windows.words import (
    UNKNOWN_MARK,
    as_path,
    marked,
    set_variable,
    split_arguments,
    split_switches,
    unmarked,
    with_variables,
)

_SILENT = frozenset("break chcp cls color endlocal exit goto pause prompt setlocal shift title ver verify vol".split())
_OWN = "|".join([*BUILT_IN, *_SILENT, "call", "cd", "chdir", "echo", "path", "popd", "pushd", "set", "start"])
_BUILT_IN = re.compile(rf"(?is)({_OWN})(?:(?=[\s/,;=:(\"]|$)|(?<=cd)(?=\\|\.\.)|(?<=echo)\.)(.*)")
_PARAMETER = re.compile(r"%%|%(?:~([a-z]{0,6}))?([\d*])|%[A-Za-z_][\w()]*+(?::[^%\n]{1,100})?%")
_LOOP_VARIABLE = re.compile(r"%%?(?:~([a-z]{0,6}))?([A-Za-z])")
_DELAYED_VARIABLE = re.compile(r"!([A-Za-z_][\w()]*+)(:[^!\n]{1,100})?!")
_FILTERED_LISTING = re.compile(r'(?i)find(?:str)?(?:\.exe)?(?:\s+/[ibr])*\s+(?:/c:)?"?([^"/]+)"?')
_UNKNOWN = f"{UNKNOWN_MARK}value"
_NOTHING = Stream(text="")


def read_cmd(call: Call, text: str, scope: Scope, stdin: Stream) -> Stream:
    scope.scene = replace(scope.scene, windows=True)
    if re.search(r"(?i)\bshift\b|\bcall\s+:", text):  # %1 and on change their meaning
        scope.arguments = scope.arguments and scope.arguments[:1] + (Word("$1", resolved=False),) * 9
    reader, outputs = _Reader(call, scope), []
    try:
        if "\0" in text:
            raise Invalid
        for chain in Parser(call, text, reader.expand).statements():
            outputs.append(reader.run(chain, reader.scope, stdin))
    except Invalid:
        call.add_unread(unmarked(text).text, scope.scene, "it is not valid cmd syntax")
    return concatenate(outputs)


def _modified(value: str, modifiers: str | None, scope: Scope) -> str:
    """Applies the modifiers of a parameter such as `%~dp0` or `%~nxi`."""
    path = scope.scene.path(value := value.strip('"') if modifiers is not None else value)
    if not modifiers or UNKNOWN_MARK in value:
        return value
    folder, name = posixpath.split(path or _UNKNOWN)
    known = {"f": path, "dpnx": path, "dp": folder and f"{folder}/", "nx": name, "n": posixpath.splitext(name)[0]}
    return known.get(modifiers) or _UNKNOWN


class _Reader:
    def __init__(self, call: Call, scope: Scope) -> None:
        self._call, self.scope = call, scope
        self._loop_values: dict[str, str] = {}
        self._jumps: list[Scope] = []  # the scope at each `goto`

    def expand(self, line: str) -> str:
        self._call.spend(0.2)
        return _PARAMETER.sub(self._parameter, without_home_drive(line))

    def _parameter(self, found: re.Match[str]) -> str:
        given = self.scope.arguments
        if not found[2] or given is None:  # only a file has parameters, and only there is `%%` one sign
            return "%" if found[0] == "%%" and given else with_variables(found[0], self._call, self.scope)
        words = given[1:] if found[2] == "*" else given[int(found[2]) :][:1]
        self._call.spend(1, characters=sum(len(word.text) for word in words))
        texts = (f'"{marked(word)}"' if " " in word.text else marked(word) for word in words)
        return _modified(" ".join(texts), found[1], self.scope) if words else ""

    def _filled(self, text: str, scope: Scope) -> str:
        """Fills in loop variables and `!NAME!`, which cmd does as the command runs, and drops carets."""

        def value(found: re.Match[str]) -> str:
            known = self._loop_values.get(found[2])
            self._call.spend(0.2, characters=len(known or ""))
            return found[0] if known is None else _modified(known, found[1], scope)

        text = re.sub(r'("[^"]*+"?)|\^(.?)', r"\1\2", text) if "^" in text else text
        return with_variables(_LOOP_VARIABLE.sub(value, text), self._call, scope, _DELAYED_VARIABLE)

    def run(self, chain: Chain, scope: Scope, stdin: Stream) -> Stream:
        outputs = []
        with self._call.nested():
            for operator, stages in chain:
                if operator != "&&":
                    first = stages[0].line.lower() if isinstance(stages[0], Simple) else ""
                    scope.after_failure(is_fatal=operator == "||" and first.startswith(("exit", "goto")))
                inner = self._branch(scope) if operator == "||" else scope
                outputs.append(self._pipeline(stages, inner, stdin))
                scope.merge(inner)
        return concatenate(outputs)

    def _branch(self, scope: Scope) -> Scope:
        self._call.spend(1 + scope.size / 20)
        return scope.child()

    def _pipeline(self, stages: list[Stage], scope: Scope, stdin: Stream) -> Stream:
        match stages:
            case [Simple(first, ()), Simple(second), *_] if first.lower() == "set":
                if pattern := _FILTERED_LISTING.fullmatch(second[:500]):
                    self._call.add(Part("command", words_of("env", "|", "grep", pattern[1]), scope.scene))
                    stages = stages[1:]
        for stage in stages:
            inner = scope if len(stages) == 1 else self._branch(scope if stage is stages[-1] else scope.captured())
            stdin = self._stage(stage, inner, stdin)
        return stdin

    def _stage(self, stage: Stage, scope: Scope, stdin: Stream) -> Stream:
        match stage:
            case Simple() | Block():
                return self._redirected(stage, scope, stdin)
            case If(branches):
                for inner, branch in [(self._branch(scope), branch) for branch in branches]:
                    self.run(branch, inner, stdin)
                    scope.merge(inner)
            case For():
                self._loop(stage, scope)
            case Label():
                for jump in self._jumps:
                    self._call.spend(1 + jump.size / 20)
                    scope.merge(jump)
                return _NOTHING
        return Stream(("cmd",))

    def _redirected(self, stage: Simple | Block, scope: Scope, stdin: Stream) -> Stream:
        scene, writes = scope.scene, []
        for operator, target in stage.redirections:
            file = as_path(unmarked(self._filled(target, scope).replace('"', "")), self._call.facts)
            if operator == "<" and file.text != "/dev/null":
                stdin = run_command(self._call, (Word("cat"), file), scope.captured(), Stream())
            elif operator != "<" and not target.startswith("&"):
                writes.append((operator, file))
        scope.scene = replace(scene, captured=scene.captured or any(operator[0] != "2" for operator, _ in writes))
        if isinstance(stage, Simple):
            output = self._command(self._filled(stage.line, scope), scope, stdin)
        else:
            output = concatenate([self.run(chain, scope, stdin) for chain in stage.statements])
        scope.scene = replace(scope.scene, captured=scene.captured)
        for operator, file in writes:
            self._call.write(file, scene, output, append=">>" in operator)
        return output

    def _command(self, line: str, scope: Scope, stdin: Stream) -> Stream:
        self._call.spend(3, characters=len(line) * 10)
        if not (found := _BUILT_IN.fullmatch(line := f"cd {line}/" if re.fullmatch(r"[A-Za-z]:", line) else line)):
            words = split_arguments(line)
            return run_program(self._call, words, scope, stdin) if words else _NOTHING
        name, rest = found[1].lower(), found[2].strip()
        if name in BUILT_IN:
            arguments = split_arguments(re.sub(r'("[^"]*+"?)|[,;]', lambda piece: piece[1] or " ", rest))
            return run_as_shell_commands(self._call, name, (Word(name), *arguments), scope, stdin)
        match name:
            case "echo" if rest.lower() not in ("on", "off"):
                return run_command(self._call, (Word("echo"), unmarked(rest)), scope, stdin)
            case "set" | "path":
                self._set(rest if name == "set" else f"PATH={rest.lstrip('=')}".removesuffix("="), scope)
            case "cd" | "chdir" | "pushd" | "popd":
                folder = unmarked(re.sub(r"(?i)^/d\s+", "", rest).replace('"', ""))
                words = (Word(name.replace("chdir", "cd")), *[as_path(folder, self._call.facts)] * bool(rest))
                return run_command(self._call, words if rest or name == "popd" else words_of("pwd"), scope, stdin)
            case "call" if not rest.startswith(":"):
                with self._call.nested():
                    return self._command(self.expand(rest), scope, stdin)
            case "start":
                return self._start(rest, scope, stdin)
            case "goto" | "call":
                self._jumps.append(self._branch(scope))
        return _NOTHING

    def _set(self, rest: str, scope: Scope) -> None:
        switch, rest = (rest[:2].lower(), rest[2:].strip()) if rest.startswith("/") else ("", rest)
        name, equals, value = (rest[1:].rpartition('"')[0] if rest.startswith('"') else rest).partition("=")
        if equals:
            name = name.rstrip("+-*/") if switch else name
            word = Word("1" if switch == "/a" else f"${name}", resolved=False) if switch else unmarked(value)
            set_variable(self._call, name, word, scope)
        else:
            words = words_of("env", "|", "grep", name) if name else words_of("printenv")
            self._call.add(Part("command", words, scope.scene))

    def _start(self, rest: str, scope: Scope, stdin: Stream) -> Stream:
        """The first quoted word before the program is the window's title."""
        found = re.match(r'(?i)((?:/d\s*+(?:"[^"]*+"|\S++)\s*+|/\w++\s*+)*+)', rest)
        options, rest = (found[1], rest[found.end() :]) if found else ("", rest)
        if title := re.match(r'(?i)"[^"]*+"\s*+((?:/d\s*+(?:"[^"]*+"|\S++)\s*+|/\w++\s*+)*+)(?=\S)', rest):
            options, rest = options + title[1], rest[title.end() :]
        inner = scope.child(scope.scene.within((Word("start"), *split_arguments(rest))))
        if folder := re.search(r'(?i)/d\s*+("[^"]*+"|\S++)', options):
            inner.change_folder(as_path(unmarked(folder[1].strip('"')), self._call.facts).text)
        if _BUILT_IN.fullmatch(rest):
            with self._call.nested():
                return self._command(rest, inner, stdin)
        return open_with_its_program(self._call, split_arguments(rest) or words_of("cmd"), inner, stdin)

    def _loop(self, loop: For, scope: Scope) -> None:
        before, inner = self._loop_values, self._branch(scope)
        letters = [chr(ord(loop.letter) + step) for step in range(1, 9)] if "tokens" in loop.options.lower() else []
        for value in self._loop_items(loop, scope):
            self._loop_values = before | dict.fromkeys(letters, _UNKNOWN) | {loop.letter: value}
            self.run(loop.body, inner, Stream())
        self._loop_values = before
        scope.merge(inner)

    def _loop_items(self, loop: For, scope: Scope) -> list[str]:
        switches, others = split_switches(split_arguments(self._filled(loop.options, scope)))
        items = self._filled(loop.items, scope)
        if "l" in switches:
            return ["1"]
        if "f" in switches:
            quote = "`" if "usebackq" in loop.options.lower() else "'"
            is_text = items.startswith("'" if quote == "`" else '"')
            line = items.strip(quote) if items.startswith(quote) else "" if is_text else f"type {items}"
            output = self._call.read("cmd", line, scope.captured())
            is_whole = not re.search(r"(?i)tokens=(?!\*)", loop.options)
            names = [marked(name) for name in output.names if is_whole]
            return (list(map(posixpath.basename, names)) if output.makers == ("ls",) else names) or [_UNKNOWN]
        names = [marked(word) for word in split_arguments(items.replace(",", " ").replace(";", " "))]
        if "r" not in switches:
            return [f'"{name}"' if " " in name else name for name in names]
        top = marked(others[0]).rstrip("\\/") if others else "."
        return [f"{top}/**/{'*' if name == '.' else name}" for name in names]
