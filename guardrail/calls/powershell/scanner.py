"""A position in PowerShell text, with the small steps that the parser takes."""

import re
from functools import cache

from guardrail.calls.call import Call

_SPACE = re.compile(r"(?:[^\S\n]++|`\n|<#.*?#>|#[^\n]*+)*+", re.S)
_LINES = re.compile(r"(?:\s++|`\n|<#.*?#>|#[^\n]*+)*+", re.S)
# PowerShell takes typographic quotes and dashes for plain ones.
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u2013\u2014\u2015", "''''\"\"\"---")


class Invalid(Exception):
    """The text is not PowerShell, as far as the parser knows it."""


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I | re.S)


class Scanner:
    def __init__(self, call: Call, text: str) -> None:
        self.call, self.at = call, 0
        self.text = re.sub(r"\r\n?", "\n", text).removeprefix("\ufeff").translate(_PLAIN_MARKS)
        if "\0" in text or (self.text.rfind("<#") > self.text.rfind("#>") and self.text.count("<#") > 20):
            raise Invalid  # each comment that is never closed would be searched to the end

    def sees(self, pattern: str) -> re.Match[str] | None:
        return _compiled(pattern).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        """Moves past the pattern, if it stands right here."""
        if found := _compiled(pattern).match(self.text, self.at):
            self.at = found.end()
            self.call.spend(0.5)
        return found

    def skip(self, *, lines: bool = False) -> None:
        """Moves past spaces and comments."""
        self.at = found.end() if (found := (_LINES if lines else _SPACE).match(self.text, self.at)) else self.at

    def accept(self, pattern: str, *, lines: bool = False) -> re.Match[str] | None:
        """Moves past the pattern if it comes next, and otherwise not at all."""
        start = self.at
        self.skip(lines=lines)
        if not (found := self.take(pattern)):
            self.call.spend(characters=(self.at - start) // 10)
            self.at = start
        return found

    def expect(self, pattern: str) -> re.Match[str]:
        if not (found := self.accept(pattern, lines=True)):
            raise Invalid
        return found
