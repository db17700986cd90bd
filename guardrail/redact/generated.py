"""Values that nothing announces as secrets, but that look randomly generated.

Hexadecimal text is never guessed at: commits, checksums and UUIDs are written in it.
"""

from guardrail._util.lazy import lazy
from guardrail.redact.names import is_identifier
from guardrail.redact.values import Lead, Span

_ODD = r"(?:[a-z][A-Z][a-z]?[A-Z\d]|\d[g-zG-Z]|[g-zG-Z]\d)"  # frequent in random text, and rare in names
GENERATED_LEAD = rf"[\w+/-]*{_ODD}[\w+/-]*{_ODD}[\w+/-]*=*"

_SHORTEST, _SHORTEST_IN_ONE_CASE, _LONGEST_READ = 16, 20, 200
_NAME_BEFORE = lazy(r"""([\w-]++)\\?["'`*]*+ ?[ :=] *+\[?\\?["'`]?$""")
_FILE_OR_CALL = lazy(r"\.[a-z]{1,5}\b|\.[a-z-]+\.[a-z]|\(")
_PATH = lazy(r"^/|(?:^|/)[a-z][a-z_-]{2,}(?:/|$)")
_TYPED_ID = lazy(r"(?!(?i:tok|key|sk|sec|api|pat|pw|auth|cred|sess))(?:[a-z]{2,12}|[A-Z]{1,6})[_-][\w-]{1,29}")
_CHECKSUM_OR_SORTED_ID = lazy(r"(?i:sha\d{1,3})-.*|0[\dA-Z]{25}|c[\da-z]{24}")  # ULID, CUID
_VOWEL, _CONSONANT = "[aeiouy]", "[b-df-hj-np-tv-xz]"
_NO_CHANCE = lazy(  # stretches that chance seldom makes
    rf"""(?x) [\da-f]{{7,}} | [\dA-F]{{7,}} | \d{{4,}} | [_-]
    | [A-Z]? (?=[a-z]{{0,2}}{_VOWEL}) (?:{_VOWEL}|{_CONSONANT}(?!{_CONSONANT}{{3}})){{3,}}  # a word
    | [A-Z][aeiou]{_CONSONANT}  # a short one, as in `isAtTop`
    | (?<![a-z\d])[A-Z]{{3,}}(?=[_/-]|$)"""
)
_MIXED_CASE = lazy(r"(?=(?:.*?[a-z]){2})(?:.*?[A-Z]){3}")
_DIGITS_AMONG_LETTERS = lazy(r"(?:[^\W\d_]*+\d++(?=[^\W\d_])){3}[^\W_]*+=*")


def generated(lead: Lead) -> list[Span]:
    word = lead.text[lead.start : lead.end][:_LONGEST_READ]
    start = lead.start + (word.startswith(("n", "t")) and lead.before.endswith("\\"))  # after an escaped line break
    word = word[start - lead.start :]
    if len(word) < _SHORTEST or not _is_random(word) or _is_a_name(word, lead):
        return []
    return [(start, lead.end)]


def _is_random(word: str) -> bool:
    by_chance = len(_NO_CHANCE.sub("", word)) / len(word)
    if _MIXED_CASE.match(word):
        return by_chance > 0.5
    return len(word) >= _SHORTEST_IN_ONE_CASE and by_chance > 0.3 and bool(_DIGITS_AMONG_LETTERS.fullmatch(word))


def _is_a_name(word: str, lead: Lead) -> bool:
    """Part of a path or an address, or an identifier by its prefix, its form or the name before it."""
    before = lead.before[-40:]
    named = _NAME_BEFORE.search(before)
    return bool(
        _PATH.search(word)
        or _FILE_OR_CALL.match(lead.after)
        or _TYPED_ID.fullmatch(word)
        or _CHECKSUM_OR_SORTED_ID.fullmatch(word)
        or (named and is_identifier(named[1]))
    )
