"""Reads the value after a lead such as `password=`: where it ends, and whether it is a secret at all.

A reader looks at a bounded stretch of text unless it takes what it reads, which keeps the whole search linear.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from guardrail._util.lazy import lazy
from guardrail.redact.names import Secrecy, is_secret, looks_generated

Span = tuple[int, int]

_GLANCE = 200
_RUNS = r"(?!(?:\$\(|`)[a-z./ ])"  # a substituted command is never part of a secret
_VALUE = lazy(
    rf"""(?x) \\++"(?P<escaped>(?:{_RUNS}[^\\\n"]|\\++(?!"))*+)
    | [$bfr]?(?:"{{3}}|")(?P<double>(?:{_RUNS}[^\\\n"]|\\.)*+)
    | [$bfr]?'(?P<single>(?:{_RUNS}[^\n']|'\\''|'"'"')*+)
    | (?P<bare>(?: [^\s"'`\\$&;|<>(){{}}\[\],] | \\[^\snrt"'] | \$(?![({{]) | '(?=\w++(?:'|\n|$))
        | ,(?![\s"'`\\]|$|\w[\w.-]{{0,30}}=)
        # Punctuation belongs to it, unless another parameter or a command follows.
        | (?!.[\w\ .-]{{1,30}}=|\S{{1,40}}\ \S|\[redacted|\[withheld)
          (?: [&()\[\]{{}}](?=\w) | [;|<>](?=[a-z]{{0,20}}+[A-Z\d!#%*+?@^]) )
    )++)"""
)
_MORE_WORDS = lazy(r"(?: ++[^\s#$`;&|,\\\"'][^\s`;,\\\"']*+)*+")
_CODE = lazy(
    r"[A-Za-z_][\w.:]*+[(\[]|(?:self|this|cls|args|os|process|config|settings|env|var|secrets|req|request)\.[A-Za-z_]"
    r"|[a-z_]++\.(?i:[a-z_.]*(?:password|token|key|secret))\b"
)
_PLAIN_WORD = lazy(r"[A-Za-z][a-z]{0,10}[.:]?|[a-z]+(?:_[a-z]+)+|\d{1,3}")
_STATE = lazy(
    r"(?i)(?:[a-z]+(?:ed|ing)|(?:in)?(?:correct|valid)|wrong|too|empty|set|weak|in|an?|the|now|still|none|null"
    r"|falsch|nicht|zu|abgelaufen|incorrect[ao]|trop)\W?"
)
_SCHEME = lazy(r"(?i)(?:bearer|basic|token|bot|api-?key|negotiate|ntlm|splunk|ssws|key|digest|oauth|aws4[\w-]*+) ++")
_SCHEME_WITH_PARAMETERS = lazy(r"""(?:Digest|OAuth|AWS4[\w-]*+) ((?:,? ?\w++=(?:\\?"[^"\n]*+"|[^\s,"']++))++)""")
_FLAT_BRACKETS = lazy(r"[\[{][^\[\]{}]*+[\]}]")
_QUOTED_ITEM = lazy(r"""[\[,:]\s*+\\?["']([^\s"'\\]++)\\?["'](?!\s*:)""")
_BRACKET = lazy(r'"(?:[^"\\\n]|\\.)*+"?|\\.|[\[\]{}]')
# Before a YAML key or a header: the start of a line, also as grep and diff show it, or curl's flag.
_STARTS_AN_ENTRY = lazy(r"""(?:^|\d[:\t])[-+<> \t]*+$|(?:-H|--header)[ =]?["']$""")
_QUOTED_WHOLE = lazy(r"""(?:-e|--env|export)[ =]["']$""")  # -e "NAME=two words"
_BLOCK_START = lazy(r"([|>][+-]?)? *+\r?(?=\n)")
_NEXT_LINE = lazy(r"\n(?:\r?\n)*+([ \t]*+)([^\r\n]*+)\r?")
_ENTRY = lazy(r"(?m)^[ \t]*+(?:[\w.-]++: ++)?(\S[^\r\n]*+)")


class Lead(NamedTuple):
    """The text that announces a value, which starts at `end`."""

    text: str
    start: int
    end: int
    name: str
    secrecy: Secrecy

    @property
    def before(self) -> str:
        """What stands before it on its line."""
        return self.text[max(self.start - _GLANCE, 0) : self.start].rpartition("\n")[2]

    @property
    def after(self) -> str:
        return self.text[self.end : self.end + _GLANCE]


Reader = Callable[[Lead], list[Span]]


def value(lead: Lead) -> list[Span]:
    """One word or quoted string."""
    if not (glance := _VALUE.match(lead.text, lead.end, lead.end + _GLANCE)):
        return []
    kind = glance.lastgroup or 0
    if kind != "bare" and not glance[kind][:1].isalnum():  # in `grep "token:" a`, the quote closes a string
        quote = lead.text[glance.start(kind) - 1]
        if glance[kind].startswith(" ") or (lead.before + lead.text[lead.start : lead.end]).count(quote) % 2:
            return []
    if not is_secret(glance[kind], lead.secrecy):
        return []
    whole = _VALUE.match(lead.text, lead.end) or glance
    return [whole.span(whole.lastgroup or 0)]


def argument(lead: Lead) -> list[Span]:
    """The word after a flag, unless that is the next flag."""
    return [] if lead.after.startswith("-") else value(lead)


def spoken(lead: Lead) -> list[Span]:
    """The word after `my password is`, but not after `the token is`, if it is plain English."""
    word = lead.after.partition("\n")[0].partition(" ")[0]
    is_english = _STATE if lead.secrecy >= Secrecy.PASSWORD else _PLAIN_WORD
    return [] if is_english.fullmatch(word.rstrip("\"',`")) else argument(lead)


def assigned(lead: Lead) -> list[Span]:
    """What follows `name=` or `name:`, in a command, a header, a configuration file or source code."""
    before, after = lead.before, lead.after
    sign = lead.text[lead.start + len(lead.name) : lead.end]
    is_variable = lead.name.isupper() and sign == "="
    is_entry = sign.startswith(":") and bool(_STARTS_AN_ENTRY.search(before))
    if _is_no_assignment(lead, sign):
        return []
    if sign == "=" and before.endswith(("?", "&")):  # in a URL, even `key` and `sig` are credentials
        lead = lead._replace(secrecy=max(lead.secrecy, Secrecy.TOKEN))
    if is_entry and (block := _BLOCK_START.match(lead.text, lead.end)):
        return [_block(lead, block.end())] if block[1] or lead.secrecy is Secrecy.FIELD else []
    if after.startswith(("[", "{")) and not is_variable:
        return _bracketed(lead)
    if parameters := _SCHEME_WITH_PARAMETERS.match(lead.text, lead.end):
        return [parameters.span(1)]
    if scheme := _SCHEME.match(after, after.startswith(("'", '"'))):
        return value(lead._replace(end=lead.end + scheme.end(), secrecy=max(lead.secrecy, Secrecy.TOKEN)))
    if not is_variable and (code := _CODE.match(after)) and not looks_generated(code[0]):
        return []
    if not (bare := _VALUE.match(after)) or not bare["bare"]:
        return value(lead)
    is_setting = not after.startswith((",", ")"), bare.end()) if sign == "=" else is_entry
    if not is_setting and lead.secrecy < Secrecy.PASSWORD and _PLAIN_WORD.fullmatch(bare[0]):
        return []  # `invalid token: expected a name`, `token = reply`
    spans = value(lead)
    takes_spaces = is_entry or (lead.secrecy is Secrecy.FIELD and sign.startswith(":")) or _QUOTED_WHOLE.search(before)
    if spans and takes_spaces and (more := _MORE_WORDS.match(lead.text, spans[0][1])):
        return [(spans[0][0], more.end())]
    return spans


def _is_no_assignment(lead: Lead, sign: str) -> bool:
    before, after = lead.before, lead.after
    if "==" in sign or sign == "= ":  # a comparison, or a variable that is emptied
        return not after.startswith(("'", '"'))
    if ":" in sign and (lead.name == "PASS" or (lead.name.lower() == "pass" and re.match(r"\d{1,3}\b", after))):
        return True  # a test report
    if lead.name.lower() == "pwd" and (after.startswith("/") or before.endswith("alias ")):
        return True
    if sign.startswith(":") and sign not in (":-", ":=") and before.endswith(("/", ":", "$", "${")):
        return True  # a piece of a path, of a resource's name or of an expansion
    return after.startswith((":", "//")) if sign == ":" else sign.endswith(" ") and bool(re.match(r"--|-\w\b", after))


def _bracketed(lead: Lead) -> list[Span]:
    """Reads a value in brackets: all of a user's field, else a flat list's or object's strings, or ODBC's `{x}`."""
    if lead.secrecy is Secrecy.FIELD:
        depth = 0
        for mark in _BRACKET.finditer(lead.text, lead.end):
            depth += (mark[0] in "[{") - (mark[0] in "]}")
            if not depth:
                return [(lead.end, mark.end())]
        return [(lead.end, len(lead.text))]
    if not (flat := _FLAT_BRACKETS.match(lead.text, lead.end)):
        return []
    if items := list(_QUOTED_ITEM.finditer(lead.text, *flat.span())):
        return [item.span(1) for item in items if is_secret(item[1], lead.secrecy)]
    is_odbc = lead.before.endswith(";") and is_secret(flat[0][1:-1], lead.secrecy) and flat[0].startswith("{")
    return [(flat.start() + 1, flat.end() - 1)] if is_odbc else []


def _block(lead: Lead, end: int) -> Span:
    """The lines from `end` on that are indented under the lead."""
    start, depth = None, len(lead.before)
    while (line := _NEXT_LINE.match(lead.text, end)) and len(line[1]) + line[2].startswith("- ") > depth:
        start, end = start or line.start(2), line.end()
    return start or end, end


def entries(lead: Lead) -> list[Span]:
    """The values of the YAML map under the lead."""
    start, end = _block(lead, lead.end)
    return [entry.span(1) for entry in _ENTRY.finditer(lead.text, lead.end, end)] if start < end else []


def itself(lead: Lead) -> list[Span]:
    return [(lead.start, lead.end)]


def matching(pattern: str) -> Reader:
    """A value with a form of its own, which is the pattern's first group."""

    def read(lead: Lead) -> list[Span]:
        if not (found := re.compile(pattern).match(lead.text, lead.end)):
            return []
        is_hidden = is_secret(found[1].strip(), lead.secrecy)
        return [found.span(1) if is_hidden else (found.end(), found.end())]  # an empty span is not read again

    return read


def unless(reader: Reader, *, before: str = "(?!)", after: str = "(?!)") -> Reader:
    """The reader, except where the line so far, or what follows, matches."""
    return lambda lead: [] if re.search(before, lead.before) or re.match(after, lead.after) else reader(lead)
