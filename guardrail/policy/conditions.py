"""Conditions on values. A test is true, false, or None where the value is missing or cannot be compared."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

from guardrail.calls.paths import is_folder_on_windows, is_one_windows_path
from guardrail.policy.mentions import is_asked_for
from guardrail.policy.patterns import is_path_on_windows, path_form, wildcard
from guardrail.policy.schema import Condition
from guardrail.steps import RiskStep

Truth = bool | None

_TEXT_TESTS = ("eq", "ne", "in", "not_in", "matches", "contains")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?")


def all_hold(truths: Iterable[Truth]) -> Truth:
    found = set(truths)
    return False if False in found else None if None in found else True


def any_holds(truths: Iterable[Truth]) -> Truth:
    return negate(all_hold(map(negate, truths)))


def negate(truth: Truth) -> Truth:
    return None if truth is None else not truth


def canonical(value: Any) -> Any:
    """Gives one form to arguments that mean the same: `50`, `50.0` and `"50"`, or a null argument and a missing one."""
    if isinstance(value, Mapping):
        return {name: canonical(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if (number := as_number(value)) is None:
        return value
    return int(number) if number == int(number) else number


def lookup(values: Mapping[str, Any] | None, name: str) -> Any:
    """Returns the value of a name, or None. Dots in the name reach into objects."""
    if not isinstance(values, Mapping):
        return None
    if name in values or "." not in name:
        return values.get(name)
    first, _, rest = name.partition(".")
    return lookup(values.get(first), rest)


def holds(condition: Condition, value: Any, step: RiskStep, *, strict: bool) -> Truth:
    """Whether the value passes the condition. Of a list, all items must pass if `strict`, and else just one."""
    if isinstance(value, list) and value:
        return (all_hold if strict else any_holds)(holds(condition, item, step, strict=strict) for item in value)
    if not isinstance(value, str | int | float):
        return None
    if strict and condition.is_only_a_ceiling and (as_number(value) or 0) < 0:
        return False
    return all_hold(_test(name, wanted, value, step, strict) for name, wanted in condition.tests.items())


def returns(condition: Condition, value: Any) -> bool:
    """Whether a value in a result passes the condition.

    `eq_context` always passes here. It is checked at the later call, which brings the context.
    """
    call = RiskStep(tool="tool", arguments={}, context={condition.eq_context or "": value})
    return bool(holds(condition, value, call, strict=True))


def _test(name: str, wanted: Any, value: str | float, step: RiskStep, strict: bool) -> Truth:
    if name in _TEXT_TESTS and isinstance(value, str) and _is_windows_path(value, step):
        if name == "contains":
            return wanted.replace("\\", "/").casefold() in value.replace("\\", "/").casefold()
        if name == "matches" and not strict and wildcard(wanted, value, strict=False):
            return True
        wanted, value = _as_paths(wanted), path_form(value)
    match name:
        case "eq":
            return _equal(value, wanted)
        case "ne":
            return negate(_equal(value, wanted))
        case "in":
            return any_holds(_equal(value, item) for item in wanted)
        case "not_in":
            return negate(any_holds(_equal(value, item) for item in wanted))
        case "eq_context":
            return _equal(value, lookup(step.context, wanted))
        case "matches":
            hides_several = strict and "@" in wanted and (str(value).count("@") > 1 or re.search(r"[,;\s]", str(value)))
            return not hides_several and wildcard(wanted, str(value), strict=strict)
        case "contains":
            return wanted.casefold() in str(value).casefold()
        case "in_task":
            if step.task is None or value == "":
                return None
            if (is_wanted := is_asked_for(str(value), step)) is None:
                return True if wanted and not strict else None
            return bool(is_wanted == wanted)
    number = as_number(value)
    return None if number is None else bool(getattr(operator, name.replace("te", "e"))(number, wanted))


def _is_windows_path(value: str, step: RiskStep) -> bool:
    on_windows = is_folder_on_windows(step.cwd or step.project or "")
    return is_path_on_windows(value) if on_windows else is_one_windows_path(value)


def _as_paths(wanted: Any) -> Any:
    if isinstance(wanted, list):
        return list(map(_as_paths, wanted))
    return path_form(wanted) if isinstance(wanted, str) else wanted


def as_number(value: Any) -> float | None:
    if isinstance(value, str):
        return (float if "." in value else int)(value) if _PLAIN_NUMBER.fullmatch(value) else None
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number and not isinstance(value, bool) else None


def _equal(value: Any, wanted: Any) -> Truth:
    if type(value) is type(wanted):
        return bool(value == wanted)
    numbers = as_number(value), as_number(wanted)
    return None if None in numbers else numbers[0] == numbers[1]
