"""The variables that a command runs under, and whether a rule names them."""

import re
from collections.abc import Sequence

from guardrail.calls.parts import Assigned, Word
from guardrail.calls.steering import SOURCED
from guardrail.policy.conditions import Truth, all_hold, any_holds
from guardrail.policy.patterns import wildcard, word_fits

_COSMETIC = re.compile(
    r"(?:NO_COLOR|FORCE_COLOR|CLICOLOR|CLICOLOR_FORCE|COLORTERM|CARGO_TERM_COLOR|TERM|COLUMNS|LINES|CI|LANG|LANGUAGE"
    r"|LC_[A-Z]+|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|PYTHONIOENCODING|GIT_TERMINAL_PROMPT)=.*"
    r"|(?:\w+_)?PAGER=(?:cat|less|more|)|source=.*/bin/activate",  # any other pager is a program that runs
    re.S,
)


def steering(assigned: Assigned) -> list[tuple[str, Word]]:
    """Returns the assignments that can change what a command does, or where it does it."""
    return [(name, value) for name, value in assigned if not _COSMETIC.fullmatch(f"{name}={value.text}")]


def are_named(named: Sequence[tuple[str, str]], assigned: Assigned) -> bool:
    """The test for allow rules: the rule names every variable that steers, and all that it names are set."""
    return all(is_named(named, given) for given in steering(assigned)) and all(
        any(_is(wanted, given) for given in assigned) for wanted in named
    )


def is_named(named: Sequence[tuple[str, str]], given: tuple[str, Word]) -> bool:
    return any(_is(wanted, given) for wanted in named)


def may_be_set(named: Sequence[tuple[str, str]], assigned: Assigned) -> Truth:
    """The test for ask and deny rules: other variables do not matter, and a sourced file may have set any."""
    return all_hold(_may_be_set(name, pattern, assigned) for name, pattern in named)


def _is(wanted: tuple[str, str], given: tuple[str, Word]) -> bool:
    (name, pattern), (given_name, value) = wanted, given
    return name == given_name and (pattern == "*" or (value.resolved and word_fits(pattern, value.text)))


def _may_be_set(name: str, pattern: str, assigned: Assigned) -> Truth:
    values = [value for given, value in assigned if given == name]
    if not values:
        return None if name != SOURCED and any(given == SOURCED for given, _ in assigned) else False
    return any_holds(
        wildcard(pattern, value.text, strict=False) or (False if value.resolved else None) for value in values
    )
