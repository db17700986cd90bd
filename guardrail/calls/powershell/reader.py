"""Reads PowerShell: pipelines, and the functions, cmdlets, scripts and programs in them."""

import re
from dataclasses import replace

from guardrail.calls.call import CODE_NOT_SHOWN, Call, Scope
from guardrail.calls.parts import Part, Stream, Word, Words, words_of
from guardrail.calls.powershell import file_cmdlets, nodes  # noqa: F401  (it registers its cmdlets)
from guardrail.calls.powershell.binding import Bound, bind, cmdlet_named, cmdlet_signature
from guardrail.calls.powershell.evaluator import Evaluator
from guardrail.calls.powershell.invocation import CMDLETS, Invocation, capturing, show
from guardrail.calls.powershell.nodes import Node, Nodes
from guardrail.calls.powershell.other_cmdlets import ANY
from guardrail.calls.powershell.parser import Parser
from guardrail.calls.powershell.scanner import Invalid
from guardrail.calls.powershell.values import (
    TRUE,
    Argument,
    Arguments,
    Value,
    Values,
    as_stream,
    as_word,
    from_stream,
    origin_of,
    possible,
    text,
    words_in,
)
from guardrail.calls.shell.interpreters import read_fed_code
from guardrail.calls.shell.scripts import is_committed, known_text, reading_body
from guardrail.calls.windows.file_commands import BUILT_IN
from guardrail.calls.windows.programs import run_program
from guardrail.calls.windows.words import as_path

# The usual parameters of cmdlets that have no reader. Their abbreviations are spelt out for the model.
_USUAL_PARAMETERS = (
    "| Name Path=LiteralPath Value Scope ComputerName=Cn Id Identity Type Property PropertyType StartupType"
    " TaskName DisplayName Filter ClassName Credential ExecutionPolicy Out | Force Recurse PassThru"
)
_STATE_CMDLETS = {  # cmdlets that change the reader's own state
    "Invoke-Expression": "Command | |",
    "Import-Module": "Name | MinimumVersion RequiredVersion Scope | Force Global DisableNameChecking PassThru",
    **dict.fromkeys(("Set-Alias", "New-Alias", "Set-Variable", "New-Variable"), "Name Value | Scope Option | Force"),
    **dict.fromkeys(("Remove-Variable", "Clear-Variable"), "Name | Scope | Force"),
}
_STATE_CMDLET_NAMES = {name.lower(): name for name in _STATE_CMDLETS}
_FILTERS = ("Where-Object", "Sort-Object", "Select-Object", "Select-String", "Measure-Object", "findstr")
_READ_FILES = ("Get-Content", "Import-Csv", "Select-String")
_ALSO_PROGRAMS = frozenset("cat cp curl diff kill ls mv ps rm rmdir sort tee wget".split())
_SERVICE_COMMAND = re.compile(
    r"(?i)\\\\.*|query\w*|q[a-z]+|start|stop|pause|continue|config|create|delete|failure|sd\w+"
)


def read_powershell(call: Call, code: str, scope: Scope, stdin: Stream) -> Stream:
    scope.scene = replace(scope.scene, windows=True)
    reader, given = _Reader(call, scope), scope.arguments or ()
    if given and (path := scope.scene.path(given[0].text)):
        reader.enter_script(path)
    output = reader.read(code, from_stream(stdin) if stdin != Stream() else (), _as_arguments(given[1:]))
    reader.read_uncalled()
    return as_stream(output) if output else Stream(("powershell",))


def _as_arguments(words: Words) -> Arguments:
    return tuple(map(_as_argument, words))


def _as_argument(word: Word) -> Argument:
    name, colon, value = word.text[1:].partition(":") if word.is_flag else ("", ":", word.text)
    items = [value] if " " in value else value.split(",")
    return Argument(name, tuple(Value(Word(item, word.resolved)) for item in items) if colon else None)


def _as_words(arguments: Arguments) -> Words:
    words: list[Word] = []
    for argument in arguments:
        if argument.has_commas:
            words.append(as_word(argument.values or (), ","))
        elif argument.name and argument.values is not None:
            value = as_word(argument.values, ",")
            words.append(Word(f"-{argument.name}:{value.text}", value.resolved))
        else:
            words += words_of(f"-{argument.name}") if argument.name else words_in(argument.values or ())
    return tuple(words)


class _Reader(Evaluator):
    def __init__(self, call: Call, scope: Scope) -> None:
        super().__init__(call, scope)
        self._aliases: dict[str, Word] = {}
        self._being_read: tuple[str, ...] = ()  # the files that the current pipeline's own commands read

    def read(self, code: str, piped: Values = (), arguments: Arguments = ()) -> Values:
        try:
            script = Parser(self.call, code).script()
        except Invalid:
            self.call.add_unread(code, self.scope.scene, "it is not valid PowerShell syntax")
            return (Value(),)
        return self.run_block(script, piped, arguments)

    def read_uncalled(self) -> None:
        """Reads the functions and script blocks that were not seen to be called, since they may be."""
        while self.unrun:
            block, scene = self.unrun.popitem()
            if not scene.committed:
                self.scope = self.scope.child(scene)
                self.run_block(block, (), (), is_own=True)

    def run_code(self, code: Values) -> Values:
        word = as_word(code, "\n")
        if not word.resolved:
            origin = code[0].origin if len(code) == 1 and code[0].origin.file else origin_of(code)
            origin = origin if origin != Stream() else Stream((word.text[:50],))
            if not read_fed_code(self.call, "powershell", origin, words_of("eval"), self.scope.child()):
                self.call.add_unread(f"eval {word.text}", self.scope.scene, CODE_NOT_SHOWN)
            if any(value.origin.makers for value in code):
                return (Value(),)
        self.call.spend(characters=len(word.text))
        return self.read(word.text)

    def pipeline(self, stages: Nodes) -> Values:
        values: Values = ()
        outer, self._being_read = self._being_read, ()
        for stage, following in zip(stages, (*stages[1:], None), strict=True):
            if following:
                with capturing(self.scope):
                    values = self._stage(stage, values) or (Value(),)
            else:
                values = self._stage(stage, values)
            values = values if _is_filter(following) else self._report_environment(values)
            self.call.spend(1 + len(values) / 5)
        self._being_read = outer
        return values

    def _report_environment(self, values: Values) -> Values:
        """Adds the part for a listing of the environment. It waits until here, since filters narrow the listing."""
        for pattern in dict.fromkeys(value.word.text.strip("*") for value in values if value.kind == "environment"):
            words = words_of("env", "|", "grep", pattern) if pattern else words_of("printenv")
            self.call.add(Part("command", words, self.scope.scene))
        return tuple(Value() if value.kind == "environment" else value for value in values)

    def _stage(self, node: Node, piped: Values) -> Values:
        if isinstance(node, nodes.Command):
            return self._command(node, piped)
        if not isinstance(node, nodes.Redirected):
            return self.evaluate(node)
        scene = self.scope.scene
        takes_output = any(operator[0] in ">1*" for operator, _ in node.targets)
        if takes_output:
            with capturing(self.scope):
                values = self._report_environment(self._stage(node.stage, piped))
        else:
            values = self._stage(node.stage, piped)
        show(self.call, self.scope, values if takes_output else ())
        content = as_stream(values) if takes_output and values else Stream(("powershell",))
        for operator, target in node.targets:
            for word in words_in(self.value(target)):  # none for `$null`
                path, append = as_path(word, self.call.facts), ">>" in operator
                is_edit = not append and scene.path(path.text) in set(content.sources) - set(self._being_read)
                self.call.write(path, scene, content, append=append, edit=is_edit)
        return () if takes_output else values

    def _command(self, node: nodes.Command, piped: Values) -> Values:
        names = possible(self.value(node.name)) or (Value(),)
        arguments = tuple(each for argument in node.arguments for each in self._arguments(argument))
        self.call.spend(len(names) * sum(1 + len(argument.values or ()) for argument in arguments))
        output: Values = ()
        for name in names:
            word = self._aliases.get(name.word.text.lower(), name.word)
            if name.run:
                output += name.run(piped, arguments, is_own=not node.is_sourced)
            elif function := self.functions.get(word.text.lower()):
                output += self.run_block(function, piped, arguments, is_own=not node.is_sourced)
            elif not (node.is_sourced and self._source(word, arguments)):
                output += self._named(word, arguments, piped)
        return output

    def _arguments(self, node: Node) -> Arguments:
        if isinstance(node, nodes.Parameter):
            return (Argument(node.name, self.value(node.value) if node.value else None),)
        values = self.value(node)
        if not (isinstance(node, nodes.Variable) and node.is_splatted):
            return (Argument("", values, isinstance(node, nodes.Group) and node.has_commas),)
        fields = tuple(Argument(key, field) for value in values for key, field in value.fields)
        return fields or tuple(
            _as_argument(value.word) if value.word.is_flag else Argument("", (value,)) for value in values
        )

    def _named(self, word: Word, arguments: Arguments, piped: Values) -> Values:
        written, words = word.text.lower(), _as_words(arguments)
        if written in ("mkdir", "md"):
            given = (each for each in arguments if each.name != "p")
            return self._named(Word("New-Item"), (*given, Argument("ItemType", text("Directory"))), piped)
        if drive := re.fullmatch(r"cd(\.\.|\\|~)|([a-z]:)", written):
            return self._named(Word("Set-Location"), (Argument("", text(drive[1] or f"{drive[2]}/")),), ())
        name = cmdlet_named(word.text) if word.resolved else None
        if not name or (written == "sc" and (not words or _SERVICE_COMMAND.fullmatch(words[0].text))):
            return self._program((word, *words), piped)
        name, parameters, read = CMDLETS.get(name.lower()) or (_STATE_CMDLET_NAMES.get(name.lower(), name), "", None)
        bound = bind(cmdlet_signature(parameters or _STATE_CMDLETS.get(name, _USUAL_PARAMETERS)), arguments)
        if written in _ALSO_PROGRAMS and _is_for_the_program(written, bound, words):
            return self._program((word, *words), piped)
        if written in BUILT_IN and any(re.fullmatch(r"/[a-zA-Z]", each.text) for each in words):  # meant for cmd
            return self._program((Word("cmd"), Word("/c"), word, *words), piped)
        self.call.spend((len(piped) + len(bound.named.get("InputObject", ()))) * sum(map(_size, words)) / 10)
        it = Invocation(self.call, self.scope, name, bound, piped, (word, *words), self._being_read, self.absent)
        if it["WhatIf"] == (TRUE,):
            return it.amounts_to("echo", Word("What if"))
        if read and bound.unknown and parameters != ANY and name != "Write-Output":
            it.as_itself(f"its parameter -{bound.unknown[0][:50]} is not known")
        output = read(it) if read else self._change_state(it) if name in _STATE_CMDLETS else it.as_itself()
        if name in _READ_FILES:
            self._note_reading(output, piped)
        for parameter in ("OutVariable", "PipelineVariable", *["Variable"] * (name == "Tee-Object")):
            self.variables.update({it.text(parameter).lstrip("+"): output} if parameter in it else {})
        return output

    def _program(self, words: Words, piped: Values) -> Values:
        if any(value.kind == "environment" for value in piped):  # `findstr` filters it
            is_plain = all(word.text.lower() == "/i" for word in words[1:-1])
            return (Value(words[-1] if is_plain else Word("*"), "environment"),)
        show(self.call, self.scope, piped)
        output = from_stream(run_program(self.call, words, self.scope, as_stream(piped)))
        self._note_reading(output, piped)
        return output

    def _note_reading(self, output: Values, piped: Values) -> None:
        """`>` and `Out-File` empty their file before the pipeline's first command has read it."""
        self._being_read += tuple(set(origin_of(output).sources) - set(origin_of(piped).sources))

    def _change_state(self, it: Invocation) -> Values:
        if it.name == "Invoke-Expression":
            return self.run_code(it["Command"] or it.piped or (Value(),))
        if it.name == "Import-Module":
            is_read = [self._source(word, ()) for word in words_in(it["Name"])]
            downloaded = [word for word in it.paths("Name") if self.scope.scene.path(word.text) in self.call.files]
            return () if is_read and all(is_read) else it.as_itself("its code is not shown" if downloaded else None)
        if not as_word(it["Name"]).resolved:
            return it.as_itself("the name that it defines is not known")
        if it.name.endswith("Alias"):
            self._aliases[it.text("Name")] = as_word(it["Value"])
        else:
            self.assign(nodes.Variable("script:" * ("Scope" in it) + it.text("Name")), it["Value"] or it.piped)
        return ()

    def _source(self, word: Word, arguments: Arguments) -> bool:
        """Reads a file into this scope. False if its text is not known."""
        file = as_path(word, self.call.facts)
        path = self.scope.scene.path(file.text) if file.text.lower().endswith((".ps1", ".psm1")) else None
        if not path or not (code := known_text(self.call, self.call.content_of(path), self.scope)):
            return False
        self.call.add(Part("command", (Word("source"), file), self.scope.scene))
        names = ("pscommandpath", "myinvocation", "psscriptroot")
        own = {name: self.variables.get(name, (Value(),)) for name in names}
        self.enter_script(path)
        with reading_body(self.call, self.scope, committed=is_committed(self.call, path)):
            self.read(code, (), arguments)
        self.variables.update(own)
        return True


def _size(word: Word) -> float:
    return 1 + len(word.text) / 100


def _is_filter(stage: Node | None) -> bool:
    name = stage.name if isinstance(stage, nodes.Command) else None
    return isinstance(name, nodes.Text) and (cmdlet_named(name.text) or name.text.lower()) in _FILTERS


def _is_for_the_program(alias: str, bound: Bound, words: Words) -> bool:
    """Outside Windows PowerShell, names such as `rm` and `curl` are the system's own programs."""
    if alias in ("curl", "wget"):
        return bool(bound.unknown) or not any(re.fullmatch(r"-[A-Za-z]{3,}", word.text) for word in words)
    return bool(bound.unknown) or any(re.match(r"--|-\d", word.text) for word in words)
