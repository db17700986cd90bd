"""Whether an action is aimed at what the user has named. This only ever holds a call back."""

import re
from collections.abc import Iterable, Iterator

from guardrail._util.lazy import lazy
from guardrail.gates.risk.asked_action import Action
from guardrail.gates.risk.asked_words import Exchange
from guardrail.policy.mentions import is_named, is_plain_yes

_SHORTEST_REQUEST = 4  # characters; a shorter message picks an option
_SHARED_BRANCHES = ("main", "master", "trunk", "develop", "dev", "staging", "release", "prod", "production")
_NO_BRANCH = frozenset(
    {"origin", "remote", "github", "gitlab", "gh", "git", "upstream", "repo", "pr", "pull", "branch", "it", "this"}
    | {"the", "a", "my", "your", "that", "head", "new", "same", "single", "current", "feature", "separate", "existing"}
)
_PUSHED_TO = lazy(
    r"\bpush\w*(?: (?!pr\b)[\w']+){0,4}? (?:to|onto|into) (?:(?:the|my|a|our|origin|branch)[ /])*([\w/.-]*\w)"
    rf"|\bpush (?:-u )?(?:(?:the|origin|branch) )*(\w+[/-][\w/.-]*\w|(?:{'|'.join(_SHARED_BRANCHES)})\b)"
    r"|\bpush (?:the )?(?:branch ([\w/.-]*\w)(?=$|[.,]| to\b)|([\w/.-]+) branch)|\bpush (?:-u )?origin ([\w/.-]*\w)"
)
_FOR_REVIEW = lazy(r"\b(?:[pm]rs?|(?:pull|merge).requests?|branch)\b")
_REFERENCES = lazy(
    r"(?:#|\b(?:[pm]rs?|pull|requests?|issues?|tickets?|number|merge|close|approve)[ /]#?)"
    r"(\d+(?:(?:,| and|, and) #?\d+)*)"
)
_MONEY = lazy(r"[$€£] ?(\d[\d,]*(?:\.\d+)?)|(\d[\d,]*(?:\.\d+)?) ?(?:[$€£]|dollars?|euros?|pounds?|usd|eur|bucks)")
_STAGE = lazy(r"\b(?:to|on) (?:the )?(staging|dev|qa|uat|sandbox|canary)(?:elopment)?\b")
_KINDS = [  # of values that can be told by their shape
    re.compile(pattern)
    for pattern in (
        r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
        r"(?<![\w.-])(?:[a-z][\w-]*\.)+[a-z]{2,}(?![\w@])",  # a host, or a file
        r"(?<![\w-])[a-z_-]*\d(?:\w|[.,-](?=\w))*",  # a number, a version or an id
        r"(?:(?<=github\.com/)|(?<=\bin )|(?<=\bon )|^)[\w-]+/[\w-]+",  # a repository
        r"(?<![a-z])(?:staging|dev|qa|uat|sandbox|canary|preview|prod)(?=(?:elopment|uction)?(?![a-z]))",
    )
]
_SEVERAL = r"\b(?:each|every|all|both|them|these|those|repl\w+|respond|comments|threads|issues|tickets|prs)\b"


def is_on_target(action: Action, exchange: Exchange, default_branch: str | None) -> bool:
    is_answer = "?" in exchange.proposal or is_plain_yes(exchange.message) or len(exchange.message) < _SHORTEST_REQUEST
    proposal = exchange.proposal if is_answer else ""  # otherwise it is a report, and its numbers are no targets
    turns = [text.lower() for text in (exchange.earlier, proposal, exchange.message) if text]
    said, targets = str(exchange).lower().replace("\n", "\n\n"), [target.lower() for target in action.targets]
    if not all(_is_wanted(pattern, said) for pattern in action.needs):
        return False
    if any(is_named(target.lstrip("#"), turns[-1]) is None for target in targets if re.search(r"[\d@]", target)):
        return False
    if (
        next((named for word in action.topic.split() if (named := is_named(word, turns[-1])) is not False), True)
        is None
    ):
        return False  # the action itself may be forbidden
    if action.branches != ():
        return _is_right_branch(action.branches, turns, default_branch)
    stages = _STAGE.findall(turns[-1] if len(turns) == 1 or not is_plain_yes(turns[-1]) else turns[-2])
    if stages and action.phrase.startswith("run ") and not any(stage in " ".join(targets) for stage in stages):
        return False
    return _agrees(targets, turns)


def used_up_by(action: Action, exchange: Exchange) -> list[str]:
    """Returns the key under which this action uses up the request. A later call with the same key asks.

    The key is empty if the user has asked for several things, since such a request is not used up.
    """
    said = f"{exchange.proposal}\n\n{exchange.message}".lower()
    if action.branches == () and re.search(_SEVERAL, said):
        return []
    values = (*action.targets, *(action.branches or ()))
    return [action.topic, *(value for value in values if is_named(value.lstrip("#"), said))]


def _is_wanted(pattern: str, said: str) -> bool:
    words = re.findall(rf"(?<![a-z])(?:{pattern.lower()})\w*", said)
    return bool(words) and (pattern.startswith("verify") or all(is_named(word, said) is not None for word in words))


def _is_right_branch(branches: tuple[str, ...] | None, turns: list[str], default_branch: str | None) -> bool:
    said = "\n\n".join(turns)
    named = next(filter(None, (_branches_in(turn) for turn in reversed(turns))), set())
    says_push = bool(re.search(r"\bpush", said))
    if branches is None:
        return says_push and not named
    for branch in map(str.lower, branches):
        if is_named(branch, turns[-1]) is None or (named and branch not in named):
            return False
        is_shared = branch in (*_SHARED_BRANCHES, (default_branch or "").lower())
        if is_shared and branch not in named and (not says_push or _FOR_REVIEW.search(turns[-1])):
            return False
        if is_shared and branch not in named and "push" not in turns[-1] and _FOR_REVIEW.search(said):
            return False
    return True


def _branches_in(text: str) -> set[str]:
    text = re.sub(r"[`\"]", "", text)
    names = {name for found in _PUSHED_TO.findall(text) for name in found if name} - _NO_BRANCH
    return {name for name in names if is_named(name, text) is not None}


def _agrees(targets: list[str], turns: list[str]) -> bool:
    """Whether the call's targets fit the values that were named.

    They do not if a turn names one value while the call has another of that kind, which no later turn names.
    """
    references = {target[1:] for target in targets if target.startswith("#")}
    others = [target for target in targets if not target.startswith("#")]
    for at, turn in enumerate(turns):
        since = "\n".join(turns[at:])
        if _references_in(turn) and not references <= _references_in(since):
            return False
        for kind in _KINDS:
            own = [value for target in others for value in kind.findall(target)]
            if _missing(own, kind.findall(since)) and _missing(kind.findall(turn), [*own, *references]):
                return False
    amounts = next(filter(None, (list(_amounts_in(turn)) for turn in reversed(turns))), [])
    return not amounts or len(_missing(amounts, others)) < len(amounts)


def _references_in(text: str) -> set[str]:
    return set(re.findall(r"\d+", " ".join(_REFERENCES.findall(text))))


def _amounts_in(text: str) -> Iterator[str]:
    return ((before or after).rstrip(",") for before, after in _MONEY.findall(text))


def _missing(values: Iterable[str], among: list[str]) -> list[str]:
    return [value for value in values if not any(_is_same(value, other) for other in among)]


def _is_same(one: str, other: str) -> bool:
    """Whether two values mean the same, as `1,200.00` and `1200` do. `123` may also stand for `W123`."""
    short, long = sorted((re.sub(r"(?<=\d),(?=\d{3})|(?<!\.\d)\.0+$", "", text) for text in (one, other)), key=len)
    is_padded = "." in short and long.rstrip("0") == short
    return (
        short == long
        or is_padded
        or (short[:1].isdigit() and bool(re.fullmatch(r"[a-z_#-]+", long.removesuffix(short))))
    )
