"""Walks Python code, carrying values forward to the calls in it."""

import ast
import builtins
import re
import textwrap
import warnings
from collections import ChainMap
from heapq import heappop, heappush
from typing import Any

from guardrail.calls.call import Call, Scope
from guardrail.calls.code.actions import SECRET_SETTING
from guardrail.calls.code.python_calls import act
from guardrail.calls.code.python_values import derived
from guardrail.calls.code.test_files import may_run_uncalled
from guardrail.calls.code.values import Value, formatted, joined, listed, variable, word_of
from guardrail.calls.parts import Stream, Word, words_of

_NOTEBOOK_LINE = re.compile(r"(?m)^( *+)(?:(?:!(?!=)|%(?=pip|conda|rm|mv|cp|env$))(.+)|%%?[a-z]+(?: .*)?$)")
_OPERAND_NAMES = ("path", "args", "file", "url", "command", "src", "dst", "target")


def read_python(call: Call, code: str, scope: Scope, _stdin: Stream) -> None:
    is_notebook = not (scope.scene.outer or scope.scene.script)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(
                _NOTEBOOK_LINE.sub(_as_shell_call, textwrap.dedent(code)) if is_notebook else textwrap.dedent(code)
            )
        _Reader(call, scope).read(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call.add_unread(code, scope.scene, "it is not valid Python")


def _as_shell_call(line: re.Match[str]) -> str:
    return f"{line[1]}__import__('os').system({line[2]!r})" if line[2] else f"{line[1]}pass"


class _Reader(ast.NodeVisitor):
    """Visiting an expression returns its `Value`."""

    def __init__(self, call: Call, scope: Scope) -> None:
        self._call, self._scope = call, scope
        self._names: ChainMap[str, Value] = ChainMap()
        self._starred: list[str] = []
        self._functions: dict[str, ast.FunctionDef] = {}  # each is read where it is called, with its arguments
        self._called: set[str] = set()
        self._defined: list[str] = []  # a heap of their names
        if scope.arguments:
            self._names["__file__"] = Value(words=scope.arguments[:1])

    def read(self, tree: ast.AST) -> None:
        self.visit(tree)
        while self._defined and may_run_uncalled(self._scope.scene):
            if (name := heappop(self._defined)) not in self._called:
                self._enter(name, [], {})

    def visit(self, node: ast.AST) -> Any:
        self._call.spend(0.1)
        return super().visit(node)

    def _enter(self, name: str, arguments: list[Value], named: dict[str | None, Value]) -> None:
        function, outer = self._functions.pop(name), self._names  # taken out, so that recursion ends
        self._names = outer.new_child()
        self._called.add(name)
        self._bind_parameters(function, arguments, named)
        with self._call.nested():
            for statement in function.body:
                self.visit(statement)
        self._names, self._functions[name] = outer, function

    def _bind_parameters(
        self, function: ast.FunctionDef, arguments: list[Value], named: dict[str | None, Value]
    ) -> None:
        parameters = function.args
        for at, parameter in enumerate([*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]):
            self._names[parameter.arg] = arguments[at] if at < len(arguments) else named.get(parameter.arg, Value())
            if parameter.arg in ("tmp_path", "tmpdir") and not arguments:  # pytest's fixtures
                self._names[parameter.arg] = Value("pathlib.Path", words_of("/tmp/tmp.0"))
            elif function.name.startswith("test") and not arguments:
                self._names[parameter.arg] = Value("mock")
        if parameters.vararg:
            self._names[parameters.vararg.arg] = listed(arguments[len(parameters.args) :])

    def _value(self, node: ast.AST | None) -> Value:
        return (node and self.visit(node)) or Value()

    def _bind(self, target: ast.AST | None, value: Value) -> None:
        if isinstance(target, ast.Name | ast.Attribute):
            name = ast.unparse(target)
            (self._names.maps[-1] if name.startswith("self.") else self._names)[name] = value
        elif isinstance(target, ast.Tuple):
            for element in target.elts:
                origin = value.origin if value.origin == "os.environ.items" else ""
                self._bind(element, Value(origin, value.words if value.origin == "os.walk" else ()))

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            root = alias.name.partition(".")[0]
            self._names[alias.asname or root] = Value(alias.name if alias.asname else root)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*":
                self._starred.append(node.module or "")
            self._names[alias.asname or alias.name] = Value(f"{node.module}.{alias.name}")

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        for target in node.targets:
            self._bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._bind(node.target, self._value(node.value))

    def visit_withitem(self, node: ast.withitem) -> None:
        self._bind(node.optional_vars, self._value(node.context_expr))

    def visit_For(self, node: ast.For) -> None:
        self._loop(node.target, node.iter, [*node.body, *node.orelse])

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> None:
        *outer, last = node.generators
        for loop in outer:
            self._loop(loop.target, loop.iter, [*loop.ifs])
        self._loop(last.target, last.iter, [*last.ifs, node.elt])

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> None:
        self.visit_ListComp(node)

    def _loop(self, target: ast.expr, source: ast.expr, body: list[ast.AST]) -> None:
        items = self._value(source)
        for item in (items.items or [Value(items.origin, items.words[:1])])[:50]:
            with self._call.nested():
                self._bind(target, item)
                for statement in body:
                    self.visit(statement)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.name in self._functions and node.name not in self._called:
            self._enter(node.name, [], {})
        self._names[node.name], self._functions[node.name] = Value(f"local.{node.name}"), node
        self._called.discard(node.name)
        heappush(self._defined, node.name)

    visit_AsyncFunctionDef = visit_FunctionDef  # type: ignore[assignment]

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._names[node.name] = Value("local")
        self.generic_visit(node)

    def visit_If(self, node: ast.If) -> None:
        """What the branches leave different is unknown after them."""
        self.visit(node.test)
        before, after = self._names, []
        for branch in (node.body, node.orelse):
            self._names = before.new_child()
            for statement in branch:
                self.visit(statement)
            after.append(self._names)
        first, second = after
        for name in first.maps[0].keys() | second.maps[0].keys():
            value = first.get(name) or second[name]
            is_disputed = value.words != second.get(name, value).words and not value.items
            before[name] = Value(value.origin) if is_disputed else value
        self._names = before

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        values = [self._value(value) for value in node.values]
        return next((value for value in values if value.origin.startswith("os.")), Value())

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._bind(node.target, self.visit_BinOp(ast.BinOp(node.target, node.op, node.value)))

    def visit_Constant(self, node: ast.Constant) -> Value:
        if not isinstance(node.value, str):
            return Value()
        return Value(words=words_of(self._call.facts.expand_home(node.value)))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Value:
        pieces = [self._value(piece.value if isinstance(piece, ast.FormattedValue) else piece) for piece in node.values]
        return joined(pieces, "")

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        sides = [self._value(node.left), self._value(node.right)]
        if isinstance(node.op, ast.Div) and sides[0].words:
            return Value("pathlib.Path", joined(sides, "/").words)
        if isinstance(node.op, ast.Add) and sides[0].items is not None:
            return listed([*sides[0].items, *(sides[1].items or [sides[1]])])
        return (
            formatted(sides[0], [*(sides[1].items or [sides[1]])])
            if isinstance(node.op, ast.Mod)
            else joined(sides, "")
        )

    def visit_List(self, node: ast.List | ast.Tuple) -> Value:
        return listed([self._value(element) for element in node.elts])

    def visit_Dict(self, node: ast.Dict) -> Value:
        entries = [(word_of(self._value(k)).text, self._value(v)) for k, v in zip(node.keys, node.values, strict=True)]
        return Value("dict", fields=tuple((f"[{key}]", value) for key, value in entries[:50]))

    def visit_Await(self, node: ast.Await) -> Value:
        return self._value(node.value)

    def visit_Tuple(self, node: ast.Tuple) -> Value:
        return self.visit_List(node)

    def visit_Name(self, node: ast.Name) -> Value:
        if node.id in self._names or hasattr(builtins, node.id):
            return self._names.get(node.id, Value(node.id))
        return Value(f"{self._starred[-1]}.{node.id}" if self._starred else "")

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        owner = self._value(node.value)
        if node.attr == "parent" and owner.words:
            return Value("pathlib.Path", (Word(owner.words[0].text + "/..", owner.words[0].resolved),))
        known = self._names.get(f"{node.value.id}.{node.attr}") if isinstance(node.value, ast.Name) else None
        return known or Value(f"{owner.origin}.{node.attr}"[-200:], owner.words, fields=owner.fields)

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        owner, key = self._value(node.value), self._value(node.slice)
        if owner.origin.endswith(".parents") and owner.words and isinstance(node.slice, ast.Constant):
            return Value("pathlib.Path", words_of(owner.words[0].text + "/.." * (1 + int(str(node.slice.value)) % 50)))
        if owner.origin == "sys.argv" and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, int):
            return Value(words=(self._scope.arguments or ())[node.slice.value :][:1])
        if owner.origin in ("os.environ", "os.environ.copy"):
            return variable(self._call.facts.home, word_of(key).text)
        setting = f"{owner.origin}.{word_of(key).text[:50]}"
        return owner.field(f"[{word_of(key).text}]") or Value(
            setting if SECRET_SETTING.search(setting) else owner.origin
        )

    def visit_Call(self, node: ast.Call) -> Value:
        function = self._value(node.func)
        arguments = [self._value(argument) for argument in node.args]
        named = {keyword.arg: self._value(keyword.value) for keyword in node.keywords}
        if (own := function.origin.removeprefix("local.")) in self._functions and own != function.origin:
            self._enter(own, [Value("local")] * isinstance(node.func, ast.Attribute) + arguments, named)
            return Value()
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("append", "extend") and arguments:
            grown = self._value(node.func.value) if isinstance(node.func.value, ast.Name) else Value()
            if grown.items is not None:
                added = arguments[0].items if node.func.attr == "extend" else None
                self._bind(node.func.value, listed([*grown.items, *(added or arguments[:1])]))
        arguments += (named.pop(key) for key in _OPERAND_NAMES if key in named)
        if function.origin == "map" and len(arguments) > 1:
            function, *arguments = arguments
        return derived(self._call.facts.home, function, arguments) or act(
            self._call, self._scope, function, arguments, named
        )
