"""Whether a CREATE, ALTER, DROP or TRUNCATE statement is well formed.

sqlglot cannot tell: it rejects some valid ones, and passes over what it does not know. So only the frame is checked,
which is all that the model is shown: the kind of object, its name, and what is done to it.
"""

import re
from collections.abc import Sequence
from itertools import accumulate

_OTHER_KINDS = """tables view index schema database user role group login function procedure proc routine macro trigger
    event extension type domain sequence policy rule cast collation conversion aggregate operator language statistics
    publication subscription server wrapper mapping tablespace synonym package dictionary configuration parser template
    method transform object owned privileges system session instance secret stage stream task pipe format warehouse
    integration catalog volume share tag model""".split()
_TABLE_ACTIONS = """add drop alter modify change rename set reset unset enable disable force no owner validate attach
    detach inherit of not cluster replica convert default character charset collate comment engine auto_increment
    row_format algorithm lock order partition truncate exchange reorganize coalesce remove rebuild optimize analyze
    check nocheck with switch swap move replace update delete clear materialize freeze discard import recover""".split()
_NAME = r"(?:\w+|\{\ \w+\ \})(?:\ [.\-]\ \w+)*"
_FRAME = re.compile(
    rf"""(?x) truncate \ (?!table$) [\w{{] .*
    | alter \ table \ (?:only\ )? {_NAME} \ (?:\*\ )? (?:on\ cluster\ \w+\ )? (?:{"|".join(_TABLE_ACTIONS)}) \b .*
    | create \ (?:\w+\ ){{0,4}}? table \ [#\ ]* {_NAME}
        \ (?: \(\ \w | (?:as|like|select|of|partition|using|clone|copy|on|engine|with|options|cluster|comment) \b ) .*
    | drop \ (?:\w+\ ){{0,2}}? table \ [#\ ]* {_NAME}
        (?: \ (?:,|cascade|restrict|purge|sync|on|end) (?:\ .*)? )?
    | (?:create|alter|drop) \ (?: (?!table\ ) \S+\ ){{0,12}}? (?:{"|".join(_OTHER_KINDS)}) \ .+"""
)
_UNFINISHED = re.compile(r", [,)]|\( ,|(?:^| )(?:,|\.|add|column|constraint|as|to|rename|where|(?<![=] )(?<!to )on)$")


def is_malformed_definition(words: Sequence[str]) -> bool:
    """`words` are a statement's tokens in lower case. A literal is empty, and a quoted name ends in a space."""
    if words[0] not in ("create", "alter", "drop", "truncate"):
        return False
    depths = list(accumulate((word == "(") - (word == ")") for word in words))
    text = " ".join(word if word and not word.endswith(" ") else "x" for word in words)
    text = re.sub(r" if (?:not )?exists\b", "", text)
    return min(depths) < 0 or depths[-1] > 0 or not _FRAME.fullmatch(text) or bool(_UNFINISHED.search(text))
