"""Walks JavaScript and TypeScript, carrying values forward to the calls in it."""

import re
from collections import ChainMap
from dataclasses import replace
from functools import cache

from tree_sitter import Language, Node, Parser

from guardrail.calls.call import Call, Scope
from guardrail.calls.code import actions
from guardrail.calls.code.javascript_calls import act, global_value, member, module
from guardrail.calls.code.test_files import may_run_uncalled
from guardrail.calls.code.values import Value, joined, listed, word_of
from guardrail.calls.parts import Stream, words_of
from guardrail.calls.source_text import source, trial_parse, unescape

_FUNCTIONS = ("arrow_function", "function_expression", "generator_function", "method_definition")
_DECLARED_FUNCTIONS = ("function_declaration", "generator_function_declaration")
_TRANSPARENT = ("parenthesized_expression", "await_expression", "as_expression", "non_null_expression")
_BRANCHES = ("if_statement", "switch_statement", "try_statement", "while_statement", "for_statement")
_NAMES = ("identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern", "this", "import")


def read_javascript(call: Call, code: str, scope: Scope, _stdin: Stream) -> None:
    if tree := parse(code):
        _Reader(call, scope).read(tree)
    else:
        call.add_unread(code, scope.scene, "it is not valid JavaScript or TypeScript")


def parse(code: str) -> Node | None:
    text = code.encode(errors="replace")
    trees = (_parse(text, grammar) for grammar in ("javascript", "typescript", "tsx"))
    return next((tree for tree in trees if tree), None)


def _parse(text: bytes, grammar: str) -> Node | None:
    trial = trial_parse(parser := Parser(_language(grammar)), text)
    return None if trial is None or trial.has_error else parser.parse(text).root_node


@cache
def _language(grammar: str) -> Language:
    if grammar == "javascript":
        import tree_sitter_javascript

        return Language(tree_sitter_javascript.language())
    import tree_sitter_typescript as typescript

    return Language(typescript.language_tsx() if grammar == "tsx" else typescript.language_typescript())


class _Reader:
    def __init__(self, call: Call, scope: Scope) -> None:
        self._call, self._scope = call, scope
        self._names: ChainMap[str, Value] = ChainMap()
        self._functions: dict[str, tuple[Node, ChainMap[str, Value]]] = {}  # by origin, with the names that each sees
        self._uncalled: dict[str, None] = {}  # an ordered set

    def read(self, tree: Node) -> None:
        results = [self._value(tree)]
        while self._uncalled and may_run_uncalled(self._scope.scene):
            results.append(self._enter(next(iter(self._uncalled)), []))
        actions.show(self._call, self._scope.scene, results[:2])  # `node -p` and browser tools print the result

    def _value(self, node: Node | None) -> Value:
        if node is None:
            return Value()
        self._call.spend(0.1)
        child, children = node.child_by_field_name, [c for c in node.named_children if c.type != "comment"]
        match node.type:
            case kind if kind in _NAMES:
                return self._names.get(source(node)) or global_value(self._scope, source(node))
            case "string" | "template_string":
                return self._text(children)
            case "number" | "true":
                return Value("Number", words_of(source(node)))
            case "regex":
                return Value("RegExp")
            case "array":
                items = [self._value(element) for element in children]
                return items[0] if [c.type for c in children] == ["spread_element"] else listed(items)
            case "object":
                return Value("Object", fields=tuple([self._entry(entry) for entry in children][:50]))
            case "member_expression" | "subscript_expression":
                return self._member(node)
            case "call_expression" | "new_expression":
                return self._invoke(child("function") or child("constructor"), child("arguments"))
            case "binary_expression":
                return self._binary(node)
            case "variable_declarator" | "assignment_expression":
                value = self._value(child("value") or child("right"))
                self._bind(child("name") or child("left"), value, is_new=node.type == "variable_declarator")
            case "augmented_assignment_expression":
                self._bind(child("left"), self._binary(node), is_new=False)
            case "import_statement":
                self._import(node)
            case "for_in_statement":
                looped = self._value(child("right"))
                for item in (looped.items or [Value(looped.origin, looped.words[:1])])[:50]:
                    self._bind(child("left"), item)
                    self._value(child("body"))
            case kind if kind in _FUNCTIONS:
                return self._define(node)
            case kind if kind in _DECLARED_FUNCTIONS:
                pass  # its block has defined it
            case kind if kind in _BRANCHES:
                self._branch(children)
            case "class_declaration":
                self._bind(child("name"), Value("local"))
                self._value(child("body"))
            case kind:
                for declared in (c for c in children if c.type in _DECLARED_FUNCTIONS):
                    self._bind(declared.child_by_field_name("name"), self._define(declared))
                values = [self._value(inner) for inner in children] or [Value()]
                if kind in ("ternary_expression", "unary_expression"):
                    return Value()
                return values[0] if kind in _TRANSPARENT else values[-1]
        return Value()

    def _text(self, pieces: list[Node]) -> Value:
        values = [
            self._value(piece)
            if piece.type == "template_substitution"
            else Value(words=words_of(unescape(source(piece)) if piece.type == "escape_sequence" else source(piece)))
            for piece in pieces
        ]
        return joined(values, "") if values else Value(words=words_of(""))

    def _entry(self, node: Node) -> tuple[str, Value]:
        key = node.child_by_field_name("key")
        return source(key or node)[:50].strip("'\""), self._value(node.child_by_field_name("value") or node)

    def _member(self, node: Node) -> Value:
        owner, name = self._value(node.child_by_field_name("object")), node.child_by_field_name("property")
        key = source(name) if name else word_of(self._value(node.child_by_field_name("index"))).text
        return member(self._call, self._scope, owner, key)

    def _binary(self, node: Node) -> Value:
        left, operator, right = (node.child_by_field_name(name) for name in ("left", "operator", "right"))
        sides = [self._value(left), self._value(right)]
        if operator and operator.type in ("+", "+="):
            return joined(sides, "")
        is_default = operator and operator.type in ("||", "??")
        return sides[0] if is_default and sides[0].origin else Value()

    def _branch(self, children: list[Node]) -> None:
        """What a branch changes is unknown after it."""
        before = self._names
        for child in children:
            self._names = before.new_child({"": Value()})  # the empty name marks a branch
            self._value(child)
            changed, self._names = self._names.maps[0], before
            for name, value in changed.items():
                old = before.get(name, Value())
                before[name] = Value(value.origin) if old.words and old.words != value.words else value

    def _bind(self, target: Node | None, value: Value, *, is_new: bool = True) -> None:
        if target is None:
            return
        if target.type in _NAMES:
            name = source(target)
            holders = (names for names in self._names.maps if name in names or "" in names)
            (self._names if is_new else next(holders, self._names))[name] = value
        elif target.type == "object_pattern":
            for entry in target.named_children:
                key = source(entry.child_by_field_name("key") or entry.child_by_field_name("left") or entry)
                inner = member(self._call, self._scope, value, key)
                self._bind(entry.child_by_field_name("value") or entry, inner)
        elif target.type in ("member_expression", "subscript_expression"):
            self._value(target.child_by_field_name("object"))
        elif target.type == "array_pattern":
            for element in target.named_children:
                self._bind(element, Value(value.origin))
        elif target.named_children:  # a parameter with a type or a default
            self._bind(target.named_children[0], value)

    def _import(self, node: Node) -> None:
        imported = module(word_of(self._value(node.child_by_field_name("source"))).text)
        for clause in (
            c for outer in node.named_children if outer.type == "import_clause" for c in outer.named_children
        ):
            if clause.type != "named_imports":
                self._bind(clause, imported)
            for entry in clause.named_children if clause.type == "named_imports" else ():
                if name := entry.child_by_field_name("name"):
                    value = member(self._call, self._scope, imported, source(name))
                    self._bind(entry.child_by_field_name("alias") or name, value)

    def _define(self, node: Node) -> Value:
        """A function is read where it is called, with its arguments, or else at the end."""
        origin = f"local#{node.start_byte}"
        self._functions[origin], self._uncalled[origin] = (node, self._names), None
        return Value(origin)

    def _enter(self, origin: str, arguments: list[Value]) -> Value:
        self._uncalled.pop(origin, None)
        if origin not in self._functions:
            return Value()
        (node, names), outer = self._functions.pop(origin), self._names  # taken out, so that recursion ends
        self._names = names.new_child()
        listing = node.child_by_field_name("parameters")
        for at, parameter in enumerate(listing.named_children if listing else [node.child_by_field_name("parameter")]):
            self._bind(parameter, arguments[at] if at < len(arguments) else Value())
        with self._call.nested():
            result = self._value(node.child_by_field_name("body"))
        self._names, self._functions[origin] = outer, (node, names)
        return result

    def _invoke(self, callee: Node | None, listing: Node | None) -> Value:
        function = self._value(callee)
        given = [] if not listing else [listing] if listing.type == "template_string" else listing.named_children
        arguments = [self._value(argument) for argument in given if argument.type != "comment"]
        if re.fullmatch(r"local#\d+", function.origin):
            return self._enter(function.origin, arguments)
        result = act(self._call, self._scope, function, arguments)
        method = function.origin.rpartition(".")[2]
        for callback in (value.origin for value in arguments if value.origin in self._functions):
            # A callback is handed what the call yields, or each element of the list that it is called on.
            elements = function.items or [replace(function, origin=function.origin.rpartition(".")[0])]
            is_loop = method in ("forEach", "map", "filter", "flatMap", "then")
            for element in elements[:50] if is_loop else [result]:
                returned = self._enter(callback, [element, result])
            result = returned if method == "then" and returned.origin else result
        if method in ("then", "forEach", "map") and arguments and not arguments[0].origin.startswith("local"):
            for element in (function.items or [replace(function, origin=function.origin.rpartition(".")[0])])[:50]:
                act(self._call, self._scope, arguments[0], [element])
        return result
