"""Whether a rule applies to one part of a call. Allowing is exact; asking and denying are generous."""

import re
from fnmatch import fnmatchcase

from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part, Scene, Word, Words, has_flag, program_of, words_of
from guardrail.policy.conditions import Truth, all_hold, any_holds, holds, lookup, negate
from guardrail.policy.patterns import wildcard
from guardrail.policy.schema import Match, Rule
from guardrail.steps import RiskStep

_SYSTEM_FOLDER = re.compile(r"^/(?:usr/(?:local/)?)?s?bin/")
_ANY_FURTHER = "..."


def applies(rule: Rule, step: RiskStep, part: Part, facts: Facts) -> Truth:
    """None where a condition cannot be told, which asks."""
    allows = rule.action == "allow"
    if (truth := _matches(rule.match, step, part, facts, strict=allows)) is False:
        return False
    excepted = any_holds(_matches(match, step, part, facts, strict=not allows) for match in rule.except_)
    return all_hold([truth, negate(excepted)])


def _matches(match: Match, step: RiskStep, part: Part, facts: Facts, *, strict: bool) -> Truth:
    if match.tool and not fnmatchcase(step.tool, match.tool):
        return False
    truths: list[Truth] = []
    if match.command:
        pattern = [facts.expand_home(word) for word in match.words]
        truths.append(_covers(pattern, part, facts) if strict else _resembles(pattern, part, facts))
        if truths[0] is False:
            return False
    tests = [(test, lookup(step.arguments, name)) for name, test in match.where.items()]
    tests += [(test, lookup(step.context, name)) for name, test in match.context.items()]
    tests += [(match.task, step.task)] if match.task else []
    return all_hold([*truths, *(holds(test, value, step, strict=strict) for test, value in tests)])


def _covers(pattern: list[str], part: Part, facts: Facts) -> bool:
    """Argument by argument, against the part itself or a wrapper around it, and only where the agent works."""
    scene = part.scene
    if not scene.outer and "*" not in pattern[0] and not part.words[0].text.endswith(pattern[0]):
        return False  # the usual case: another program
    in_project = scene.cwd == facts.cwd or facts.place(scene.cwd) in ("project", "build") or not scene.is_local
    if part.kind == "tool" or not in_project:
        return False
    if not scene.tags and part.kind != "code" and _same_words(pattern, part.words):
        return True
    # `find ...` must not cover whatever `-exec` runs, nor any wrapper the redirections inside it.
    is_open = pattern[-1] == _ANY_FURTHER and part.program not in pattern
    if is_open or (part.kind in ("write", "assignment") and not scene.script):
        return False
    return any(_same_words(pattern, words) for words in (scene.outer[:1] if scene.tags else scene.outer))


def _same_words(pattern: list[str], words: Words) -> bool:
    if pattern[-1] == _ANY_FURTHER:
        pattern, words = pattern[:-1], words[: len(pattern) - 1]
    if len(words) != len(pattern) or not all(word.resolved for word in words):
        return False
    texts = [word.text for word in words]
    if texts and not pattern[0].startswith("/"):
        texts[0] = _SYSTEM_FOLDER.sub("", texts[0])
    return all(
        wanted == text != "*" or (not re.search(r"[*?]", text) and wildcard(wanted, text, strict=True))
        for wanted, text in zip(pattern, texts, strict=True)
    )


def _resembles(pattern: list[str], part: Part, facts: Facts) -> Truth:
    """The same program, with the pattern's arguments anywhere among its own."""
    program, commands = program_of(words_of(pattern[0])), (*part.scene.outer, *[part.words] * (part.kind != "tool"))
    if not (alike := [words for words in commands if wildcard(program, program_of(words), strict=False)]):
        return False
    wanted = [word for word in pattern[1:] if word != _ANY_FURTHER]
    return any_holds(
        all_hold(_has(argument, at, words, part.scene, facts) for at, argument in enumerate(wanted, 1))
        for words in alike
    )


def _has(argument: str, position: int, words: Words, scene: Scene, facts: Facts) -> Truth:
    if re.fullmatch(r"-[A-Za-z]+", argument) and all(has_flag(words, letter) for letter in argument[1:]):
        return True
    path = Scene(facts.project or facts.cwd).path(argument)
    for word in words[1:]:
        if wildcard(argument, word.text, strict=False) or word.text.startswith(f"{argument}="):
            return True
        if path and wildcard(path, scene.path(word.text) or "", strict=False):
            return True
    same_place = next(iter(words[position:]), Word(""))
    return None if not same_place.resolved and same_place.text.startswith("$") else argument == "*"
