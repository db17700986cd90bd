"""Parses PowerShell's expressions, strings and command arguments."""

import re
from abc import ABC, abstractmethod

from guardrail.calls.powershell import nodes
from guardrail.calls.powershell.nodes import Node, Nodes, Text
from guardrail.calls.powershell.scanner import Invalid, Scanner

NUMBER = r"(?:0x[\da-f]++|(?:\d++(?:\.\d++)?|\.\d++)(?:e[+-]?\d++)?)[dlu]?(?:[kmgtp]b)?"
_VARIABLE = r"\$(?:\{([^}]{1,500})\}|((?:\w++:(?=\w))?\w++|[?$^]))"
_TYPE = r"\[\s*([a-z_][\w.`+]*+(?:\[(?:[\w.,\s]|\[[\w.,\s\[\]]{0,200}?\])*+\])*+)(?:,[\w.,=\s]++)?\s*\]"
_UNARY = r"\+\+|--|[!+,]|-(?:not|bnot|split|join)\b|-"
_BINARY = (  # from the loosest to the tightest
    r"\?\?(?!=)|-b?(?:and|or|xor)\b",
    r"-(?:[ci]?(?:eq|ne|[gl][te]|(?:not)?(?:like|match|contains|in)|replace|split)|is(?:not)?|as|join|sh[lr])\b",
    r"\+(?![+=])|-(?![-=a-z])",
    r"[*/%](?![=>])",
    r"-f\b",
    r"\.\.",
)
_ANY_BINARY = "|".join(f"({pattern})" for pattern in _BINARY)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "", "a": "", "b": "", "e": "", "f": "", "v": ""}
_ENDS_WORD = r"[\s;|&,(){}]|\Z"


def type_name(text: str) -> str:
    name = text.lower().removeprefix("system.").partition("[")[0]
    return f"io.{name}" if name in ("file", "directory", "path") else name  # after `using namespace System.IO`


class ExpressionParser(Scanner, ABC):
    @abstractmethod
    def statements(self, end: str) -> Nodes: ...

    @abstractmethod
    def statement(self) -> Node: ...

    @abstractmethod
    def block(self) -> nodes.Block:
        """What follows a `{`."""

    def expression(self, *, commas: bool = True) -> Node:
        node = self._binary(0, commas)
        if self.accept(r"\?(?=\s)"):
            with self.call.nested():
                first = self.expression(commas=False)
                self.expect(":")
                return nodes.Choice((node,), (first, self.expression(commas=False)))
        return node

    def _binary(self, level: int, commas: bool) -> Node:
        node = self._list() if commas else self._unary()
        while True:
            start = self.at
            found = self.accept(_ANY_BINARY)
            if not found or (found.lastindex or 0) <= level:
                self.at = start
                return node
            operator, right = found[0].lower().lstrip("-") or "-", self._binary(found.lastindex or 0, commas)
            is_sum = operator == "+" and isinstance(node, nodes.Operation) and node.operator == "+"
            left = node.operands if is_sum and isinstance(node, nodes.Operation) else (node,)
            self.call.spend(len(left) / 100)
            node = nodes.Operation(operator, (*left, right))

    def _list(self) -> Node:
        items = [self._unary()]
        while self.accept(","):
            items.append(self._unary())
        return items[0] if len(items) == 1 else nodes.Group(tuple(items), is_list=True)

    def _unary(self) -> Node:
        self.skip(lines=True)
        with self.call.nested():
            if found := self.take(_UNARY):
                return _applied(found[0].lower(), self._unary())
            if self.attribute():
                return self._unary()
            if not (found := self.take(_TYPE)):
                return self._postfix(self._primary())
            kind = nodes.Type(type_name(found[1]))
            if self.sees(r"[^\S\n]*+(?:[$(@'\"\[{\d]|-\d)"):
                return nodes.Operation("as", (self._unary(), kind))
            return self._postfix(kind)

    def attribute(self) -> bool:
        """Moves past one such as `[Parameter(Mandatory)]`."""
        if not self.accept(r"\[[\w.]++\(", lines=True):
            return False
        while not self.accept(r"\)\s*\]", lines=True):
            if not self.accept(r",|[a-z]\w*+\s*=?", lines=True):
                self.expression(commas=False)
        return True

    def _primary(self) -> Node:
        if found := self.take(NUMBER):
            return Text(found[0])
        if not (node := self._quoted() or self._value()):
            raise Invalid
        return node

    def _value(self) -> Node | None:
        """What means the same among a command's arguments as in an expression."""
        if found := self.take(_VARIABLE):
            return nodes.Variable(found[1] or found[2])
        if found := self.take(r"[$@]?\("):
            return nodes.Group(self.statements(r"\)"), is_list=found[0] == "@(")
        if self.take(r"@\{"):
            return self._table()
        return self.block() if self.take(r"\{") else None

    def _table(self) -> Node:
        entries = []
        while not self.accept(r"\}", lines=True):
            if not self.accept(";", lines=True):
                bare = self.accept(r"[\w.-]++(?=\s*=)", lines=True)
                key = Text(bare[0]) if bare else self._unary()
                self.expect("=")
                entries.append((key, self.statement()))
        return nodes.Table(tuple(entries))

    def _postfix(self, node: Node) -> Node:
        while True:
            if self.take(r"(?:\??\.|::)(?:\n\s*+)?(?=[\w$'\"(])"):
                bare = self.take(r"\w++")
                name = Text(bare[0]) if bare else self._primary()
                node = nodes.Member(node, name, self._call_arguments())
            elif self.take(r"\??\["):
                node = nodes.Operation("[]", (node, self.expression()))
                self.expect(r"\]")
            elif self.take(r"\+\+|--(?![\w-])"):
                node = _applied("++", node)
            else:
                return node

    def _call_arguments(self) -> Nodes | None:
        if self.take(r"\{"):  # `.Where{ }`
            return (self.block(),)
        if not self.take(r"\("):
            return None
        arguments = []
        while not self.accept(r"\)", lines=True):
            arguments.append(self.expression(commas=False))
            self.accept(",", lines=True)
        return tuple(arguments)

    def _quoted(self) -> Node | None:
        if self.take(r"@'[^\S\n]*+(?=\n)"):
            if not (found := self.take(r"(.*?)\n'@")):
                raise Invalid
            return Text(found[1][1:])
        if self.take(r'@"[^\S\n]*+\n'):
            return self._expandable(r'\n"@|(?<=\n)"@', r'(?:[^`$\n]|\n(?!"@))++')
        if found := self.take(r"'((?:[^']|'')*+)'"):
            return Text(found[1].replace("''", "'"))
        return self._expandable('"(?!")', r'[^`$"]++|"(")') if self.take('"') else None

    def _expandable(self, end: str, literal: str) -> Node:
        pieces: list[Node] = []
        while not self.take(end):
            found = self.take(literal)
            if not (piece := Text(found[found.lastindex or 0]) if found else self._expansion()):
                raise Invalid
            pieces.append(piece)
        return _joined(pieces)

    def _expansion(self) -> Node | None:
        if found := self.take("`(.)"):
            return Text(_ESCAPES.get(found[1], found[1]))
        if self.sees(rf"\$\(|{_VARIABLE}"):
            return self._value()
        return Text("$") if self.take(r"\$") else None

    def argument(self) -> Node:
        """One argument of a command. Commas make a list of it."""
        items = [self.word()]
        while self.accept(","):
            self.skip(lines=True)
            items.append(self.word())
        return items[0] if len(items) == 1 else nodes.Group(tuple(items), is_list=True, has_commas=True)

    def word(self) -> Node:
        if found := self.take(rf"@(\w++)(?={_ENDS_WORD})"):
            return nodes.Variable(found[1], is_splatted=True)
        pieces: list[Node] = []
        start = self.at
        if first := self._quoted() or self._value():
            if self.sees(r"\.[a-z_]|\[|::"):
                return self._postfix(first)
            if self.text[start] != "$" or self.sees(f"{_ENDS_WORD}|>"):  # a string or a bracket ends the argument
                return first
            pieces.append(first)
        while not self.sees(_ENDS_WORD):
            found = self.take(r"(?:@\{[\w.-]*+\}|[^\s;|&,(){}'\"`$])++")  # as in `stash@{0}`
            if self.sees(r"`\n") and not found:
                break
            if not (piece := Text(found[0]) if found else self._quoted() or self._expansion()):
                raise Invalid
            pieces.append(piece)
        if not pieces:
            raise Invalid
        return _joined(pieces)


def _applied(operator: str, operand: Node) -> Node:
    if operator in ("++", "--"):
        return nodes.Assignment(operand, "-=", Text("1"))
    if operator == "-join":
        return nodes.Operation("join", (operand, Text("")))
    if operator == ",":
        return nodes.Group((operand,), is_list=True)
    return nodes.Operation(re.sub(r"^-(?=\w)", "", operator), (operand,))


def _joined(pieces: list[Node]) -> Node:
    texts = [piece.text for piece in pieces if isinstance(piece, Text)]
    return Text("".join(texts)) if len(texts) == len(pieces) else nodes.Joined(tuple(pieces))
