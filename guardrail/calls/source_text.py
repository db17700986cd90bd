"""The text of a piece of syntax, for the readers of shell and of JavaScript."""

import codecs
import re

from tree_sitter import Node

_C_ESCAPE = re.compile(r"\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])")


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def unescape(text: str) -> str:
    """Resolves the escapes that `$'...'` and `printf` know."""
    return _C_ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), text)
