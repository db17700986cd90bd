"""Walks the syntax tree: lists, pipelines, branches, loops, functions and redirections."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tree_sitter import Node

from guardrail.risk.call import Call, Scope
from guardrail.risk.parts import Part, Stream, Word, Words
from guardrail.risk.shell.commands import assign, run_command
from guardrail.risk.shell.words import Expander, join, parse, source

_BRANCHES = ("if_statement", "elif_clause", "else_clause", "case_item", "while_statement", "c_style_for_statement")
_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_WORDS = ("word", "string", "raw_string", "concatenation", "expansion", "arithmetic_expansion", "regex")
_ENVIRONMENT_FILTER = re.compile(r"(?:env|printenv|set)\s*\|\s*(?:sort\s*\|\s*)?(?:grep|rg|cut|wc)\b")
# The grammar joins these lines or splits these words, where the shell does not.
_MISREAD_GAP = re.compile(rb"(?:\\\n)+|.*?(?<!\\)\n.*", re.S)


def read_shell(call: Call, text: str, scope: Scope, stdin: Stream) -> Stream:
    tree = parse(text)
    if tree.has_error or "\0" in text:
        call.add_unread(text, scope.scene, "it is not valid shell syntax")
    walker = _Walker(call, text.encode(errors="replace"))
    output = walker.run(tree, scope, stdin)
    while walker.uncalled:  # a function outlives the call in a shell that stays open
        walker.run(walker.uncalled.pop(), Scope(scope.scene, dict(scope.variables)), Stream())
    return output


class _Walker:
    def __init__(self, call: Call, text: bytes) -> None:
        self._call, self._text = call, text
        self.uncalled: list[Node] = []

    def run(self, node: Node, scope: Scope, stdin: Stream, redirects: Sequence[Node] = ()) -> Stream:
        """Reads a statement. The grammar hangs redirections on a whole list; they belong to its last command."""
        with self._call.nested():
            match node.type:
                case "list" | "negated_command":
                    return self._list(node, scope, stdin, redirects)
                case "pipeline":
                    return self._pipeline(node, scope, stdin, redirects)
                case "redirected_statement":
                    return self._redirected(node, scope, stdin, redirects)
            own = [child for child in node.children if node.type == "command" and child.type.endswith("_redirect")]
            return self._with_redirects(node, scope, stdin, [*own, *redirects])

    def _expander(self, scope: Scope) -> Expander:
        return Expander(self._call, scope, lambda node, inner: self._sequence(node, inner, Stream()))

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
            case kind if kind in _BRANCHES:
                self._branch(node, scope, stdin)
            case kind if kind in _WORDS or source(node).startswith("`"):
                self._expander(scope).word(node)
            case kind:
                return self._sequence(node, scope.child() if kind in _SUBSHELLS else scope, stdin)
        return Stream()

    def _sequence(self, node: Node, scope: Scope, stdin: Stream) -> Stream:
        outputs = []
        for child in node.named_children:
            if child.type == "file_redirect":  # $(< file)
                outputs.append(self._with_redirects(None, scope, stdin, [child]))
            elif child.type != "comment":
                in_background = child.next_sibling is not None and child.next_sibling.type == "&"
                outputs.append(self.run(child, scope.child() if in_background else scope, stdin))
        return _concatenate(outputs)

    def _list(self, node: Node, scope: Scope, stdin: Stream, redirects: Sequence[Node]) -> Stream:
        links: list[tuple[Node, bool]] = []  # each statement, and whether it follows `||`
        while True:  # a long chain is a deep tree, so no recursion here
            *first, last = (child for child in node.named_children if child.type != "comment")
            links.append((last, any(child.type == "||" for child in node.children)))
            if not first:
                break
            if (node := first[0]).type != "list":
                links.append((node, False))
                break
        outputs = []
        for index, (statement, is_fallback) in reversed(list(enumerate(links))):
            inner = scope.child() if is_fallback else scope
            outputs.append(self.run(statement, inner, stdin, () if index else redirects))
            _merge(scope, inner)
        return _concatenate(outputs)

    def _pipeline(self, node: Node, scope: Scope, stdin: Stream, redirects: Sequence[Node]) -> Stream:
        stages = [child for child in node.named_children if child.type != "comment"]
        if _ENVIRONMENT_FILTER.match(source(node)) and all(stage.type == "command" for stage in stages[:3]):
            # Whether a dump of the environment shows secrets depends on the filter after it.
            first, *stages = stages
            kept = next(stage for stage in stages if not source(stage).startswith("sort"))
            words = (Word(source(first)), Word("|"), *self._expander(scope).fields(kept.named_children))
            self._call.add(Part("command", words, scope.scene))
        for stage in stages:
            stdin = self.run(stage, scope.child(), stdin, redirects if stage is stages[-1] else ())
        return stdin

    def _redirected(self, node: Node, scope: Scope, stdin: Stream, outer: Sequence[Node]) -> Stream:
        redirects = [child for child in node.children if child.type.endswith("_redirect")]
        # The grammar puts all that follows `<<END` on its line inside the heredoc's node.
        trailing = [child for r in redirects if r.type == "heredoc_redirect" for child in r.named_children]
        redirects += [child for child in trailing if child.type.endswith("_redirect")]
        if body := node.child_by_field_name("body"):
            output = self.run(body, scope, stdin, [*redirects, *outer])
        else:
            output = self._with_redirects(None, scope, stdin, [*redirects, *outer])
        for redirect in redirects:
            for child in redirect.named_children:
                if child == redirect.child_by_field_name("right"):
                    output = self.run(child, scope, stdin)
                elif child.type in ("pipeline", "ERROR"):
                    output = self.run(child, scope, output)
        return output

    def _with_redirects(self, node: Node | None, scope: Scope, stdin: Stream, redirects: Sequence[Node]) -> Stream:
        expander, scene = self._expander(scope), scope.scene
        extra: list[Word] = []  # arguments that stand after a redirection
        writes: list[tuple[str, Word]] = []
        for redirect in redirects:
            if redirect.type == "heredoc_redirect":
                extra += expander.fields(redirect.children_by_field_name("argument"))
                stdin = Stream(text=self._heredoc(redirect, expander))
            elif redirect.type == "herestring_redirect":
                word = expander.word(redirect.named_children[-1])
                stdin = Stream(text=word.text + "\n")
            elif targets := expander.fields(redirect.children_by_field_name("destination")):
                target, operator = targets[0], "".join(source(c) for c in redirect.children if not c.is_named)
                extra += targets[1:]
                if operator == "<" and target.text != "/dev/null":
                    path = scene.path(target.text)
                    stdin = self._call.files.get(path or "") or Stream(("cat",), file=path)
                    self._call.add(Part("command", (Word("cat"), target), scene))
                elif ">" in operator and not (operator == ">&" and re.fullmatch(r"\d*-?", target.text)):
                    writes.append((operator, target))
        output = self._statement(node, scope, stdin, tuple(extra)) if node else Stream(text="")
        for operator, target in writes:
            self._call.write(target, scene, output, append=">>" in operator)
        return output

    def _heredoc(self, redirect: Node, expander: Expander) -> str:
        pieces = {child.type: child for child in redirect.children}
        if not (body := pieces.get("heredoc_body")):
            return ""
        indented = self._text[self._text.rfind(b"\n", 0, body.start_byte) + 1 : body.end_byte].decode(errors="replace")
        text = re.sub(r"(?m)^\t+", "", indented) if "<<-" in pieces else indented
        return text if re.search(r"['\"\\]", source(pieces["heredoc_start"])) else expander.text(text).text

    def _command(self, node: Node, scope: Scope, stdin: Stream, extra: Words) -> Stream:
        for before, after in pairwise(node.children):
            gap = self._text[before.end_byte : after.start_byte]
            if _MISREAD_GAP.fullmatch(gap) or source(after).startswith("\n"):
                self._call.add_unread(source(node), scope.scene, "a backslash at a line break hides its words")
        arguments = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        names = [child.children[0] if child.type == "command_name" and child.children else child for child in arguments]
        words = (*self._expander(scope).fields(names), *extra)
        for child in node.children:
            if child.type in ("subshell", "ERROR"):  # time ( ... )
                self.run(child, scope, stdin)
            elif child.type == "variable_assignment":
                self._assignment(child, scope := scope.child())
        return run_command(self._call, words, scope, stdin)

    def _assignment(self, node: Node, scope: Scope) -> None:
        expander, value = self._expander(scope), node.child_by_field_name("value")
        name, word = source(node.children[0]), expander.word(value) if value else Word("")
        if "[" in name or node.children[1].type == "+=":
            expander.text(name)
            name = name.partition("[")[0]
            word = Word(f"${name}", resolved=False)
        assign(self._call, name, word, scope)

    def _declaration(self, node: Node, scope: Scope) -> None:
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        words = self._expander(scope).fields(child for child in node.children if child not in assignments)
        for assignment in assignments:
            self._assignment(assignment, scope)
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

    def _branch(self, node: Node, scope: Scope, stdin: Stream) -> None:
        inner = scope.child()
        for child in node.named_children:
            is_alternative = child.type in ("elif_clause", "else_clause")
            self.run(child, scope if is_alternative else inner, stdin)
        _merge(scope, inner)

    def _define(self, node: Node, scope: Scope) -> None:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name and body:
            redirects = node.children_by_field_name("redirect")

            def call_it(inner: Scope, stdin: Stream) -> Stream:
                self.uncalled = [other for other in self.uncalled if other != body]
                return self.run(body, inner, stdin, redirects)

            self.uncalled.append(body)
            scope.functions[source(name)] = call_it


def _merge(scope: Scope, branch: Scope) -> None:
    """After a branch that may not have run, what it changed is unknown."""
    for name, value in branch.variables.items():
        if scope.variables.setdefault(name, replace(value, resolved=False)).text != value.text:
            scope.variables[name] = Word(f"${name}", resolved=False)
    scope.functions.update(branch.functions)
    if branch.scene.cwd != scope.scene.cwd:
        scope.change_folder(None)


def _concatenate(outputs: list[Stream]) -> Stream:
    outputs = [output for output in outputs if output != Stream(text="")]
    if len(outputs) == 1:
        return outputs[0]
    makers = tuple(dict.fromkeys(maker for output in outputs for maker in output.makers))
    if any(output.text is None or output.file for output in outputs):
        return Stream(makers)
    return Stream(makers, join(Word(output.text or "") for output in outputs).text)
