"""tree-sitter-bash, and repairs for where it reads a command differently from the shell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from guardrail.calls.call import TooLarge
from guardrail.calls.source_text import trial_parse

_BASH = Language(tree_sitter_bash.language())
_WORD_LISTS = Query(_BASH, "[(command) (file_redirect) (declaration_command) (unset_command)] @list")
_REPAIR_ROUNDS, _LARGEST_REPAIRED = 30, 5_000
_MAX_PIPES = 2_000
_SHORT = 2_000  # bytes that are quick to parse, whatever they hold
_OPERATORS = ("&&", "||", "|", "|&")
_HEREDOC = rb"(<<-? ?['\"]?\w+['\"]?)"
_HEREDOC_REWRITES = (  # each keeps the meaning, as far as reading goes
    (re.compile(_HEREDOC + rb"((?: +\d?>[>&]? ?[^\s|;&]+)++)"), rb"\2 \1"),
    (re.compile(_HEREDOC + rb" *[;&](?= *$)", re.M), rb"\1"),
    (re.compile(_HEREDOC + rb" *;"), rb"\1 &&"),
)


@dataclass(frozen=True, slots=True)
class Link:
    """One statement in a chain of `&&`, `||` and `|`."""

    operator: str  # the one before it
    node: Node | None  # None for redirections on their own
    redirects: tuple[Node, ...] = ()


def parse(text: bytes) -> Node:
    # An error after a long pipeline takes quadratic memory. With `;` for `|`, its stages can be counted safely.
    if text.count(b"|") > _MAX_PIPES and parse(text.replace(b"|", b";")).descendant_count > 4 * _MAX_PIPES:
        raise TooLarge(f"it has more than {_MAX_PIPES:,} pipes")
    if len(text) > _SHORT and trial_parse(Parser(_BASH), text) is None:
        raise TooLarge("it has too many syntax errors")
    return Parser(_BASH).parse(text).root_node


def parse_repaired(text: bytes) -> tuple[bytes, Node, bool]:
    """The text as it was parsed, its tree, and whether the tree can be trusted."""
    tree = parse(text)
    if tree.has_error and b"<<" in text:
        for pattern, replacement in _HEREDOC_REWRITES:
            text = pattern.sub(replacement, text)
        tree = parse(text)
    for _ in range(_REPAIR_ROUNDS):
        if tree.has_error and tree.descendant_count > _LARGEST_REPAIRED:  # a query is quadratic in a flat error node
            break
        edits = sorted(set(_misread_line_breaks(text, tree))) if b"\n" in text else []
        if not edits:
            return text, tree, not tree.has_error and b"\0" not in text
        edited = bytearray(text)
        for start, end, replacement in reversed(edits):
            edited[start:end] = replacement
        text = bytes(edited)
        tree = parse(text)
    return text, tree, False


def _misread_line_breaks(text: bytes, tree: Node) -> Iterator[tuple[int, int, bytes]]:
    """The grammar runs some commands on into the next line, and splits a word at a line continuation."""
    for node in QueryCursor(_WORD_LISTS).captures(tree).get("list", ()):
        if node.start_point.row != node.end_point.row:
            for before, after in pairwise(child for child in node.children if child.type != "comment"):
                gap = text[before.end_byte : after.start_byte + text.startswith(b"\n", after.start_byte)]
                if re.fullmatch(rb"(?:\\\n)+", gap):
                    yield before.end_byte, before.end_byte + len(gap), b""
                elif b"\n" in gap.replace(b"\\\n", b""):
                    yield before.end_byte, before.end_byte, b";"


def chain(node: Node) -> Iterator[Link]:
    """The statements in their written order. The grammar's own nesting of them does not follow the shell's."""
    pending = [Link("&&", node)]
    while pending:
        link = pending.pop()
        kind = link.node.type if link.node else None
        if link.node and kind in ("list", "pipeline", "negated_command") and link.node.named_children:
            *first, last = _operands(link.node.children, link.operator)
            pending += [Link(last.operator, last.node, link.redirects), *reversed(first)]
        elif link.node and kind == "redirected_statement":
            redirects = [child for child in link.node.children if child.type.endswith("_redirect")]
            # All that follows `<<END` on its line lies inside the heredoc's node.
            trailing = [child for r in redirects if r.type == "heredoc_redirect" for child in r.children]
            redirects += (child for child in trailing if child.type.endswith("_redirect"))
            rest = [
                child
                for child in trailing
                if child.type in (*_OPERATORS, "pipeline", "ERROR")
                or (child.parent and child == child.parent.child_by_field_name("right"))
            ]
            body = Link(link.operator, link.node.child_by_field_name("body"), (*redirects, *link.redirects))
            pending += [*reversed(_operands(rest, "|")), body]
        else:
            yield link


def _operands(children: list[Node], operator: str) -> list[Link]:
    links = []
    for child in children:
        if child.type in _OPERATORS:
            operator = child.type
        elif child.is_named and child.type != "comment":
            links.append(Link(operator, child))
    return links
