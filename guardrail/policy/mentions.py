"""Whether the user's words name a value as something that they want."""

import re

from guardrail._util.lazy import lazy
from guardrail.steps import RiskStep

_LONGEST_NAME = 500
_REACH = 300  # characters on either side of a value that can forbid it
_MOST_MENTIONS = 50
_LONGEST_YES = 80

_YES = r"yes|yeah|yep|yup|y|sure|ok|okay|correct|confirm|confirmed|approved|proceed|go ahead|do it|do so|sounds good"
_POLITE = r"please|thanks|thank you|i|that'?s (?:right|fine)|that is|and|now|with (?:it|that)"
_PLAIN_YES = lazy(rf"(?:(?:{_POLITE})\b[\s,.!]*)*(?:{_YES})\b[\s,.!]*(?:(?:{_YES}|{_POLITE})\b[\s,.!]*)*")

# "It did not arrive" tells what happened, and forbids nothing.
_REPORT = lazy(
    r"\b(?:(?:did|does|ha[sd]|have|was|were|is|are|could|ca|can)(?: ?not|n'?t| never)|never(?= \w+ed\b)|no longer)"
    r"(?! (?:to|want|wanted|ask|asked|mean|meant|say|said|allowed|supposed|the one)\b)"
)
_NEGATION = (
    r"\b(?:not|never|no|nor|neither|\w+n't|dont|cannot|except|excluding|without|unless|avoid|skip|ignore|spare|keep"
    r"|leave|stays?|remains?|hold off|refrain|forbid\w*|(?:other|rather) than|instead of|apart from|besides|wrong"
    r"|(?:all|any\w*|every\w*)(?: \w+){0,3} but|nicht|kein\w*|niemals|pas|jamais|não|nunca|non|niet|не)\b|不|别"
)
_FORBIDS = lazy(_NEGATION)
_TAKES_BACK = lazy(
    rf"(?:{_NEGATION})(?: \w+){{0,4}} (?:it|that|this|them|those|these)\b|\bnever ?mind"
    r"|\b(?:(?:don'?t|do not)(?: [a-z]+)?|no|not yet)\s*(?:$|[.!,])"
)
_SENTENCE_END = lazy(r"[.!?;](?:\s|$)|\n\s*\n")
_FRESH_START = lazy(r",\s*(?:but|just|only|so|instead)\b|\bnot? (\w+)\b.*, (?=\1\b)|n't (\w+)\b.*, (?=\2\b)")
_CLAUSE_END = lazy(
    r"[.!?;](?:\s|$)|\n|^ that\b|\b(?:but|because|saying|to say|instead of|rather than)\b"
    r"|(?:,|\band) (?=(?:not|keep|leave|do not|don't)\b)"
)


def is_plain_yes(message: str) -> bool:
    return len(message) <= _LONGEST_YES and bool(_PLAIN_YES.fullmatch(_plain(message).strip()))


def is_asked_for(value: str, step: RiskStep) -> bool | None:
    """Whether the user's message names the value. If that message is a plain yes, the one before it counts."""
    task = step.task or ""
    return is_named(value, step.earlier_task if step.earlier_task and is_plain_yes(task) else task)


def is_named(value: str, message: str) -> bool | None:
    """Whether the message names the value. Returns None if the words around the value may forbid it."""
    message, value = _plain(message), _plain(value)
    spans = _mentions(value, message)
    if len(spans) > _MOST_MENTIONS or any(_is_forbidden(message, *span) for span in spans):
        return None
    return bool(spans)


def _plain(text: str) -> str:
    return text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _mentions(value: str, message: str) -> list[tuple[int, int]]:
    """Finds where the value appears whole: `12` is not found in `3,120`. A long passage needs no such borders."""
    if (start := message.find(value)) < 0:
        return []
    if len(value) > _LONGEST_NAME:
        return [(start, start + len(value))]
    whole = rf"(?<![\w@-])(?<!\w\.)(?<!\d,){re.escape(value)}(?![\w@-]|\.\w|,\d)"
    return [found.span() for found in re.finditer(whole, message)]


def _is_forbidden(message: str, start: int, end: int) -> bool:
    before, after = (
        _REPORT.sub("", text) for text in (message[max(0, start - _REACH) : start], message[end:][:_REACH])
    )
    sentence = _SENTENCE_END.split(before)[-1]
    sentence = sentence[max((found.end() for found in _FRESH_START.finditer(sentence)), default=0) :]
    return bool(_FORBIDS.search(sentence) or _FORBIDS.search(_CLAUSE_END.split(after)[0]) or _TAKES_BACK.search(after))
