"""Walks PowerShell's statements and expressions, and carries variables forward."""

import posixpath
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import replace
from functools import partial

from guardrail.calls.call import Call, Scope, TooLarge
from guardrail.calls.parts import Scene, Word
from guardrail.calls.powershell import nodes
from guardrail.calls.powershell.binding import bind, signature_of
from guardrail.calls.powershell.dotnet import call_method, set_property, static_property
from guardrail.calls.powershell.invocation import capturing, show
from guardrail.calls.powershell.nodes import Node, Nodes
from guardrail.calls.powershell.operators import operate, property_of
from guardrail.calls.powershell.values import (
    FALSE,
    NUMBER,
    TRUE,
    Arguments,
    Fields,
    Value,
    Values,
    as_list,
    as_word,
    concatenated,
    either,
    made_from,
    one_of,
    possible,
    text,
    with_choices,
)
from guardrail.calls.windows.words import set_variable, split_arguments, variable, with_variables

_CONSTANTS: dict[str, Values] = {
    **dict.fromkeys(("?", "lastexitcode", "pid", "iswindows", "islinux", "ismacos"), (NUMBER,)),
    **dict.fromkeys(("_", "matches", "error", "psversiontable", "host", "pscmdlet", "psboundparameters"), (Value(),)),
    "true": (TRUE,),
    "false": (FALSE,),
    "null": (),
}
_SCOPES = ("script", "global", "local", "private", "using", "variable")
_READ_ONLY = ("null", "home")  # after `$home = ...` has failed, the script goes on with the real home folder
_GROWING_METHODS = ("add", "addrange", "insert", "push", "enqueue")
_CHANGING_METHODS = ("append", "appendline", "remove", "removeat", "clear", "reverse", "sort", "set_item")
_MAX_ITEMS = 5_000


class Evaluator(ABC):
    def __init__(self, call: Call, scope: Scope) -> None:
        self.call, self.scope = call, scope
        self.variables: dict[str, Values] = {}
        self.functions: dict[str, nodes.Block] = {}
        self.unrun: dict[nodes.Block, Scene] = {}  # script blocks that nothing has run so far
        self.absent: tuple[str, ...] = ()  # the paths that `Test-Path` has not found, if this branch runs
        self._shared: set[str] = set()  # variables that a function has set for its callers
        self._running: Counter[nodes.Block] = Counter()

    @abstractmethod
    def pipeline(self, stages: Nodes) -> Values: ...

    @abstractmethod
    def run_code(self, code: Values) -> Values:
        """Reads text as PowerShell, in this scope."""

    def statements(self, statements: Nodes) -> Values:
        """Returns their output if it is captured. Otherwise that output is printed."""
        output: list[Value] = []
        for statement in statements:
            guarded, self.scope.unless_entered = self.scope.unless_entered, ()
            values = self.evaluate(statement)
            self.scope.after_failure(is_fatal=self.scope.stops_at_errors)
            self.scope.unless_entered = guarded
            if self.scope.scene.captured:
                output += values
            else:
                show(self.call, self.scope, values)
        return tuple(output)

    def value(self, node: Node) -> Values:
        if isinstance(node, nodes.Text):
            return text(node.text)
        with capturing(self.scope):
            return self.evaluate(node)

    def evaluate(self, node: Node) -> Values:
        with self.call.nested():
            values = self._evaluate(node)
        if len(values) > _MAX_ITEMS:
            raise TooLarge(f"it makes a list of more than {_MAX_ITEMS:,} items")
        size = sum(1 + len(value.fields) + len(value.choices) for value in values)
        self.call.spend(0.5 + size / 5, characters=sum(len(value.word.text) for value in possible(values)) // 10)
        return values

    def _evaluate(self, node: Node) -> Values:
        match node:
            case nodes.Text(content):
                return text(content)
            case nodes.Joined(pieces):
                return with_choices([self.value(piece) for piece in pieces], concatenated)
            case nodes.Variable(name):
                return self._variable(name)
            case nodes.Type(name):
                return (Value(Word(name), "type"),)
            case nodes.Group(statements, is_list):
                with capturing(self.scope):
                    return as_list(self.statements(statements)) if is_list else self.statements(statements)
            case nodes.Table(entries):
                fields = Fields((as_word(self.value(key)).text, self.value(value)) for key, value in entries)
                [printed] = made_from(tuple(value for _, values in fields for value in values))
                return (Value(printed.word, "table", fields=fields),)
            case nodes.Block():
                self.unrun.setdefault(node, self.scope.scene)
                return (Value(Word(node.text), "block", run=partial(self.run_block, node)),)
            case nodes.Operation("--%", (nodes.Text(line),)):
                return tuple(map(Value, split_arguments(with_variables(line, self.call, self.scope))))
            case nodes.Operation("as", (path, nodes.Type("io.streamwriter" | "io.streamreader") as kind)):
                return self._member(nodes.Member(kind, nodes.Text("new"), (path,)))  # the cast opens the file
            case nodes.Operation(operator, operands):
                return operate(operator, [self.value(operand) for operand in operands])
            case nodes.Member():
                return self._member(node)
            case nodes.Assignment(target, operator, source):
                values = self.value(source)
                self.assign(target, values if operator == "=" else operate(operator[:-1], [self.value(target), values]))
                return ()
            case nodes.Pipeline(stages):
                return self.pipeline(stages)
        return self._control(node)

    def _control(self, node: Node) -> Values:
        output: Values = ()
        match node:
            case nodes.Sequence(statements):
                return self.statements(statements)
            case nodes.Chain(links):
                for operator, link in links:
                    if operator == "||":
                        self.scope.after_failure(is_fatal=isinstance(link, nodes.Sequence))  # `|| exit`
                    output += self._maybe(link) if operator == "||" else self.evaluate(link)
            case nodes.Choice(tests, branches, subject):
                if subject:
                    self.variables["_"] = self.value(subject)
                conditions, outer = [self.value(test) for test in tests], self.absent
                tested = conditions[0][0].tested if len(conditions) == 1 == len(conditions[0]) and not subject else None
                for at, branch in enumerate(branches):
                    is_absent = tested and tested[1] == (at == 1)  # the second branch is `else`
                    self.absent = (*outer, tested[0]) if tested and is_absent else outer
                    values = self._maybe(branch)
                    output = either(output, values) if values else output
                self.absent = outer
            case nodes.Loop(body, name, items) if name and items:
                for item in self.value(items) or (Value(),):
                    self.variables[name.lower()] = (replace(item, in_list=False),)
                    output += self.evaluate(body) if item.word.resolved else self._maybe(body, repeats=True)
            case nodes.Loop(body):  # the second round sees what the first has changed
                before = dict(self.variables), self.scope.scene
                output = self._maybe(body, repeats=True)
                output += self._maybe(body, repeats=True) if before != (self.variables, self.scope.scene) else ()
            case nodes.Function(name, body):
                self.functions[name.lower()] = body
                self.unrun.setdefault(body, self.scope.scene)
        return output

    def _maybe(self, node: Node, *, repeats: bool = False) -> Values:
        """After a branch, a variable has its old value or its new one. After a loop, it may have any."""
        self.call.spend((len(self.variables) + self.scope.size) / 20)
        scope, before = self.scope, self.variables
        self.scope, self.variables = scope.child(), dict(before)
        try:
            return self.evaluate(node)
        finally:
            scope.merge(self.scope)
            for name, values in self.variables.items():
                if before.get(name) is not values:
                    before[name] = either(before.get(name, ()), values, keeps_choices=not repeats)
            self.scope, self.variables = scope, before

    def run_block(self, block: nodes.Block, piped: Values, arguments: Arguments, is_own: bool = False) -> Values:
        """With `is_own`, as for a function, the variables that it sets are its own."""
        self.unrun.pop(block, None)
        if self._running[block] > 1:  # recursion
            return (Value(),)
        self.call.spend(1 + (len(self.variables) + len(block.parameters) * (1 + len(arguments))) / 20)
        before, given = dict(self.variables), self._parameters(block, piped, arguments)
        self.variables.update(given)
        shared, self._shared = self._shared, set()
        self._running[block] += 1
        try:
            with self.call.nested():
                return self.statements(block.statements)
        finally:
            self._running[block] -= 1
            for name in self.variables.keys() - self._shared if is_own else given:
                self.variables.pop(name, None)
                self.variables.update({name: before[name]} if name in before else {})
            self._shared |= shared

    def _parameters(self, block: nodes.Block, piped: Values, arguments: Arguments) -> dict[str, Values]:
        valued, switches = ([p.name for p in block.parameters if p.is_switch == kind] for kind in (False, True))
        bound = bind(signature_of(valued, (), switches), arguments)
        rest = [value for name in bound.unknown for value in (*text(f"-{name}"), *bound.named[name]) if value != TRUE]
        given = {"args": as_list((*bound.rest, *rest)), **({"_": piped, "input": piped} if piped else {})}
        for parameter in block.parameters:
            default = self.value(parameter.value) if parameter.value else ()
            unbound = one_of(piped + default) if piped else default if parameter.value else (Value(),)
            given[parameter.name.lower()] = bound.named.get(parameter.name, unbound)
        return given

    def _variable(self, written: str) -> Values:
        drive, _, name = written.lower().rpartition(":")
        name = "_" if name == "psitem" else name
        if drive == "env":
            return (Value(variable(name, self.call, self.scope)),)
        if drive and drive not in _SCOPES:
            return self.pipeline((nodes.Command(nodes.Text("Get-Content"), (nodes.Text(written),)),))
        if (values := self.variables.get(name, _CONSTANTS.get(name))) is not None:
            return values
        home = self.call.facts.home
        paths = {"home": home, "pwd": self.scope.scene.cwd, "profile": f"{home}/Documents/PowerShell/profile.ps1"}
        if path := paths.get(name):
            return (Value(Word(path), "file"),)
        return (Value(Word(f"${name}", resolved=False)),)

    def enter_script(self, path: str) -> None:
        names = {"pscommandpath": path, "myinvocation": path, "psscriptroot": posixpath.dirname(path)}
        self.variables.update((name, (Value(Word(each), "file"),)) for name, each in names.items())

    def assign(self, target: Node, values: Values) -> None:
        match target:
            case nodes.Variable(written):
                drive, _, name = written.lower().rpartition(":")
                if drive == "env":
                    set_variable(self.call, name, as_word(values), self.scope)
                elif drive and drive not in _SCOPES:
                    self.call.add_unread(f"${written} =", self.scope.scene, "it writes to a drive through a variable")
                elif name not in _READ_ONLY:
                    self.variables[name] = values
                    self._shared.update([name] * (drive in ("script", "global")))
                if name == "erroractionpreference":
                    self.scope.stops_at_errors = as_word(values).text.lower() == "stop"
            case nodes.Operation("as", (inner, kind)):
                self.assign(inner, operate("as", [values, self.value(kind)]))
            case nodes.Group(targets):
                is_paired = len(values) == len(targets) and all(value.word.resolved for value in values)
                for at, each in enumerate(targets):
                    self.assign(each, values[at : at + 1] if is_paired else made_from(values))
            case nodes.Member(owner, key, None) | nodes.Operation("[]", (owner, key)):
                self._assign_within(owner, as_word(self.value(key)), values)

    def _assign_within(self, owner: Node, key: Word, values: Values) -> None:
        before = self.value(owner)
        for each in before:
            set_property(self.call, self.scope, each, key.text, values)
        if len(before) == 1 and before[0].kind == "table" and key.resolved:
            self.assign(owner, (replace(before[0], fields=Fields((*before[0].fields, (key.text, values)))),))
        elif all(each.kind in ("text", "table") for each in before):
            self.assign(owner, made_from(before + values))

    def _member(self, node: nodes.Member) -> Values:
        owners, name = self.value(node.owner) or (Value(),), as_word(self.value(node.name)).text
        if node.arguments is None:
            if owners[0].kind == "type":
                return static_property(owners[0].word.text, name)
            found = (value for owner in owners for value in property_of(owner, name))
            return (NUMBER,) if name.lower() in ("count", "length") else tuple(found)
        arguments = [self.value(argument) for argument in node.arguments]
        given, method = tuple(value for values in arguments for value in values), name.lower()
        if owners[0].word.text.endswith("scriptblock") and method == "create":
            return (Value(kind="block", run=lambda *_, **__: self.run_code(given)),)
        if method == "add" and len(arguments) == 2 and owners[0].kind == "table":
            self._assign_within(node.owner, as_word(arguments[0]), arguments[1])
        elif method in (*_GROWING_METHODS, *_CHANGING_METHODS) and owners[0].kind in ("text", "table"):
            grown = (*owners, *given) if method in _GROWING_METHODS else made_from(owners + given)
            self.assign(node.owner, as_list(grown))
        self.call.spend(len(owners) * (1 + len(given) / 5))
        return tuple(value for owner in owners for value in call_method(self.call, self.scope, owner, name, arguments))
