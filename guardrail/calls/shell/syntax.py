"""Walks the syntax tree: lists, pipelines, branches, loops, functions and redirections."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

from tree_sitter import Node

from guardrail.calls.call import Call, Scope
from guardrail.calls.parts import Part, Stream, Word, Words
from guardrail.calls.shell.commands import assign, run_command
from guardrail.calls.shell.grammar import Link, chain, parse_repaired
from guardrail.calls.shell.words import Expander, join
from guardrail.calls.source_text import source

_BRANCHES = ("if_statement", "elif_clause", "else_clause", "case_item", "while_statement", "c_style_for_statement")
_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_WORDS = ("word", "string", "raw_string", "concatenation", "expansion", "arithmetic_expansion", "regex")
_DUMPS_ENVIRONMENT = ("env", "printenv", "set")
_FILTER = re.compile(r"\s*(?:grep|egrep|rg|cut|wc)(?!\S)")
_ENDS = re.compile(r"\b(?:exit|return|continue|die)\b")
_PLAIN_PATTERN = re.compile(r"[\w:./=-]*\*?")
_NOTHING = Stream(text="")
_TEST = re.compile(r"\[|test |\(\(")


def read_shell(call: Call, text: str, scope: Scope, stdin: Stream) -> Stream:
    if scope.scene.windows:
        scope = scope.child(replace(scope.scene, windows=False))
    parsed, tree, is_sound = parse_repaired(text.encode(errors="replace"))
    if not is_sound:
        call.add_unread(text, scope.scene, "it is not valid shell syntax")
    walker = _Walker(call, parsed)
    output = walker.run(tree, scope, stdin)
    while walker.uncalled and not scope.scene.committed:  # a function outlives the call in a shell that stays open
        walker.run(walker.uncalled.popitem()[0], Scope(scope.scene, dict(scope.variables)), Stream())
    return output


class _Walker:
    def __init__(self, call: Call, text: bytes) -> None:
        self._call, self._text = call, text
        self.uncalled: dict[Node, None] = {}  # an ordered set of bodies of functions

    def run(self, node: Node, scope: Scope, stdin: Stream) -> Stream:
        pipelines: list[list[Link]] = []
        self._call.spend(scope.size / 200)  # it may be copied and merged
        for link in chain(node):
            if link.operator in ("&&", "||") or not pipelines:
                pipelines.append([])
            pipelines[-1].append(link)
        first = pipelines[0][0].node
        taken = scope.child() if len(pipelines) > 1 and first and _TEST.match(source(first)) else scope
        outputs = []
        guarded, taken.unless_entered = taken.unless_entered, ()  # an `&&` around this statement guards all of it
        with self._call.nested():
            for stages in pipelines:
                if stages[0].operator == "||":
                    taken.after_failure(is_fatal=bool(stages[0].node and _ENDS.search(source(stages[0].node))))
                inner = taken.child() if stages[0].operator == "||" else taken
                self._call.spend(taken.size / 50 if inner is not taken else 0)
                outputs.append(self._pipeline(stages, inner, stdin))
                taken.merge(inner)
        taken.after_failure(is_fatal=taken.stops_at_errors and len(pipelines) == 1)
        taken.unless_entered = guarded
        scope.merge(taken)
        return concatenate(outputs)

    def _expander(self, scope: Scope) -> Expander:
        return Expander(self._call, scope, lambda node, inner: self._sequence(node, inner.captured(), Stream()))

    def _statement(self, node: Node, scope: Scope, stdin: Stream, extra: Words) -> Stream:
        match node.type:
            case "command":
                return self._command(node, scope, stdin, extra)
            case "variable_assignment":
                self._assignment(node, scope)
            case "declaration_command":
                self._declaration(node, scope)
            case "unset_command":
                words = self._expander(scope).fields(node.children)
                scope.variables.update((word.text, Word("")) for word in words[1:])
                self._call.add(Part("command", words, scope.scene))
            case "for_statement":
                self._loop(node, scope, stdin)
            case "function_definition":
                self._define(node, scope)
            case "case_statement" if item := self._chosen_item(node, scope):
                self._sequence(item, scope, stdin)
            case kind if kind in _BRANCHES:
                self._branch(node, scope, stdin)
            case kind if kind in _WORDS or source(node).startswith("`"):
                self._expander(scope).word(node)
            case kind:
                return self._sequence(node, scope.child() if kind in _SUBSHELLS else scope, stdin)
        return Stream()

    def _sequence(self, node: Node, scope: Scope, stdin: Stream) -> Stream:
        outputs = []
        for child, following in pairwise([*node.children, None]):
            if child and child.type == "file_redirect":  # $(< file)
                outputs.append(self._with_redirects(None, scope, stdin, [child]))
            elif child and child.is_named and child.type != "comment":
                in_background = following is not None and following.type == "&"
                outputs.append(self.run(child, scope.child() if in_background else scope, stdin))
        return concatenate(outputs)

    def _pipeline(self, stages: list[Link], scope: Scope, stdin: Stream) -> Stream:
        is_piped = len(stages) > 1
        if is_piped and (dump := stages[0].node) and source(dump) in _DUMPS_ENVIRONMENT:
            # Whether a dump of the environment shows secrets depends on the filter after it.
            kept = next((s.node for s in stages[1:] if s.node and source(s.node) != "sort"), None)
            if kept and kept.type == "command" and _FILTER.match(source(kept)):
                words = (Word(source(dump)), Word("|"), *self._expander(scope).fields(kept.named_children))
                self._call.add(Part("command", words, scope.scene))
                stages = [replace(stages[0], node=None), *stages[1:]]
        for stage in stages:
            node = stage.node
            own = [c for c in node.children if c.type.endswith("_redirect")] if node and node.type == "command" else []
            inner = scope if not is_piped else scope.child() if stage is stages[-1] else scope.captured()
            stdin = self._with_redirects(node, inner, stdin, [*own, *stage.redirects])
        return stdin

    def _with_redirects(self, node: Node | None, scope: Scope, stdin: Stream, redirects: Sequence[Node]) -> Stream:
        expander, scene = self._expander(scope), scope.scene
        extra: list[Word] = []  # arguments that stand after a redirection
        writes: list[tuple[str, Word]] = []
        fed = Word("")
        for redirect in redirects:
            if redirect.type in ("heredoc_redirect", "herestring_redirect"):
                extra += expander.fields(redirect.children_by_field_name("argument"))
                fed = self._fed_text(redirect, expander)
                stdin = Stream(text=fed.text)
            elif targets := expander.fields(redirect.children_by_field_name("destination")):
                target, operator = targets[0], "".join(source(c) for c in redirect.children if not c.is_named)
                extra += targets[1:]
                if operator == "<" and target.text != "/dev/null":
                    path = scene.path(target.text)
                    stdin = self._call.files.get(path or "") or Stream(("cat",), file=path, sources=(path or "",))
                    self._call.add(Part("command", (Word("cat"), target), replace(scene, captured=True)))
                elif ">" in operator and not (operator == ">&" and re.fullmatch(r"\d*-?", target.text)):
                    writes.append((operator, target))
        if writes:
            scope.scene = replace(scene, captured=True)
        output = self._statement(node, scope, stdin, tuple(extra)) if node else Stream(text="")
        if writes:
            scope.scene = replace(scope.scene, captured=scene.captured)
        if not (fed.resolved or writes) and output is stdin:  # `cat <<< $TOKEN` prints a variable, as `echo` does
            self._call.add(Part("command", (Word("echo"), fed), scene))
        for operator, target in writes:
            self._call.write(target, scene, output, append=">>" in operator)
        return output

    def _fed_text(self, redirect: Node, expander: Expander) -> Word:
        if redirect.type == "herestring_redirect":
            return join([expander.word(redirect.named_children[-1]), Word("\n")])
        pieces = {child.type: child for child in redirect.children}
        if not (body := pieces.get("heredoc_body")) or "heredoc_start" not in pieces:
            return Word("")
        indented = self._text[self._text.rfind(b"\n", 0, body.start_byte) + 1 : body.end_byte].decode(errors="replace")
        text = re.sub(r"(?m)^\t+", "", indented) if "<<-" in pieces else indented
        return Word(text) if re.search(r"['\"\\]", source(pieces["heredoc_start"])) else expander.text(text)

    def _command(self, node: Node, scope: Scope, stdin: Stream, extra: Words) -> Stream:
        arguments = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        names = [child.children[0] if child.type == "command_name" and child.children else child for child in arguments]
        words = (*self._expander(scope).fields(names), *extra)
        for child in node.children:
            if child.type in ("subshell", "ERROR"):  # time ( ... )
                self.run(child, scope, stdin)
            elif child.type == "variable_assignment":
                scope = scope.child()
                scope.exported.add(self._assignment(child, scope))
        return run_command(self._call, words, scope, stdin)

    def _assignment(self, node: Node, scope: Scope) -> str:
        """Returns the variable's name."""
        expander, value = self._expander(scope), node.child_by_field_name("value")
        name, word = source(node.children[0]), expander.word(value) if value else Word("")
        items = expander.fields(value.named_children) if value and value.type == "array" else None
        if "[" in name or node.children[1].type == "+=":
            expander.text(name)
            name = name.partition("[")[0]
            word = Word(f"${name}", resolved=False)
            items = (*scope.arrays.get(name, (word,)), *(items or (word,)))
        assign(self._call, name, word, scope)
        if items is not None:
            scope.arrays[name] = items
        return name

    def _declaration(self, node: Node, scope: Scope) -> None:
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        words = self._expander(scope).fields(child for child in node.children if child.type != "variable_assignment")
        names = [self._assignment(assignment, scope) for assignment in assignments]
        if words[0].text == "export":
            scope.exported.update(names, (word.text for word in words[1:]))
        if not assignments:
            self._call.add(Part("command", words, scope.scene))

    def _loop(self, node: Node, scope: Scope, stdin: Stream) -> None:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable and body:
            name = source(variable)
            values = self._expander(scope).fields(node.children_by_field_name("value"))
            for value in values or [Word(f"${name}", resolved=False)]:
                scope.variables[name] = value
                self.run(body, scope, stdin)

    def _chosen_item(self, node: Node, scope: Scope) -> Node | None:
        """The one branch of a `case` that runs, where its word and its patterns are known."""
        subject, expander = node.child_by_field_name("value"), self._expander(scope)
        if not subject or not (word := expander.word(subject)).resolved or len(word.text) > 100:
            return None
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = [source(pattern).strip("\"'") for pattern in item.children_by_field_name("value")]
            if not all(_PLAIN_PATTERN.fullmatch(pattern) for pattern in patterns):
                return None
            if any(fnmatchcase(word.text, pattern) for pattern in patterns):
                return None if item.child_by_field_name("fallthrough") else item
        return None

    def _branch(self, node: Node, scope: Scope, stdin: Stream) -> None:
        inner = scope.child()
        for child in node.named_children:
            is_alternative = child.type in ("elif_clause", "else_clause")
            self.run(child, scope if is_alternative else inner, stdin)
        scope.merge(inner)

    def _define(self, node: Node, scope: Scope) -> None:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name and body:
            redirects = node.children_by_field_name("redirect")
            own_names = re.findall(r"\blocal +(\w+)", source(body))

            def call_it(inner: Scope, stdin: Stream) -> Stream:
                self.uncalled.pop(body, None)
                shadowed = {name: inner.variables.get(name, Word(f"${name}", resolved=False)) for name in own_names}
                output = self._with_redirects(body, inner, stdin, redirects)
                inner.variables.update(shadowed)
                return output

            self.uncalled[body] = None
            scope.functions[source(name)] = call_it


def concatenate(outputs: list[Stream]) -> Stream:
    outputs = [output for output in outputs if output != _NOTHING]
    if len(outputs) == 1:
        return outputs[0]
    makers = tuple(dict.fromkeys(maker for output in outputs for maker in output.makers))
    if any(output.text is None or output.file for output in outputs):
        return Stream(makers, sources=tuple(source for output in outputs[:50] for source in output.sources)[:50])
    return Stream(makers, join(Word(output.text or "") for output in outputs).text)
