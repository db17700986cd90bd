"""What the readers of shell and of JavaScript share: bounded parsing, and the text of a piece of syntax."""

import codecs
import re
from itertools import count

from tree_sitter import Node, Parser

_C_ESCAPE = re.compile(r"\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])")


def trial_parse(parser: Parser, text: bytes) -> Node | None:
    """The tree, or None past a linear allowance of reads. After some errors a parser would take quadratic time.

    The tree cannot give its text, so parse again to use it.
    """
    reads, allowed = count(), 2_000 + len(text) // 4
    tree = parser.parse(lambda at, _: text[at : at + 256] if next(reads) < allowed else b"")
    return None if next(reads) > allowed else tree.root_node


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def unescape(text: str) -> str:
    """Resolves the escapes that `$'...'` and `printf` know."""
    return _C_ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), text)
