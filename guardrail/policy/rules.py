"""Whether a rule applies to one part of a call. Allowing is exact; asking and denying are generous."""

import re
from fnmatch import fnmatchcase
from itertools import chain, repeat

from guardrail.calls.facts import Facts
from guardrail.calls.parts import Assigned, Part, Scene, Word, Words, has_flag, program_of, words_of
from guardrail.calls.places import is_within
from guardrail.calls.pushes import pushed_branches, spelled_out
from guardrail.calls.steering import SOURCED
from guardrail.calls.tools import parts_of
from guardrail.policy.assignments import are_named, is_named, may_be_set
from guardrail.policy.conditions import Truth, all_hold, any_holds, holds, lookup, negate
from guardrail.policy.patterns import wildcard, without_placeholders, word_fits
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
    return all_hold([truth, negate(excepted), None if _extra_arguments(rule.match, step) else True])


def doubt_about(rule: Rule, step: RiskStep, part: Part, facts: Facts) -> str:
    """Why `applies` is None. It completes "The part ..."."""
    if extra := _extra_arguments(rule.match, step):
        return f"has the argument `{extra[0]}`, which is not among those of `{rule.label}`."
    if pushed_branches(part, facts) is None:
        return f"pushes to a branch that cannot be told, and so may match `{rule.label}`."
    return f"has a value that is missing, unclear or cannot be compared for `{rule.label}`."


def wrappers_of(part: Part) -> list[tuple[Words, Assigned]]:
    """Each command around the part, outermost first, with the variables that were set when it started."""
    scene = part.scene
    return list(zip(scene.outer, chain(scene.outer_assigned, repeat(scene.assigned)), strict=False))


def _extra_arguments(match: Match, step: RiskStep) -> list[str]:
    if match.only is None:
        return []
    return [name for name, value in step.arguments.items() if value is not None and name not in match.only]


def _matches(match: Match, step: RiskStep, part: Part, facts: Facts, *, strict: bool) -> Truth:
    if match.tool and not fnmatchcase(step.tool, match.tool):
        return False
    truths: list[Truth] = []
    if match.command:
        if strict:
            truths.append(_covers(match, part, facts) or _covers_assignment(match, step, part, facts))
        else:
            truths.append(_resembles(match, part, facts))
        if truths[0] is False:
            return False
    if match.folder:
        truths.append(_runs_in(match.folder, part, facts))
    tests = [(test, lookup(step.arguments, name)) for name, test in match.where.items()]
    tests += [(test, lookup(step.context, name)) for name, test in match.context.items()]
    tests += [(match.task, step.task)] if match.task else []
    if match.branch:
        if (branches := pushed_branches(part, facts)) == [] and not (strict and part.kind == "assignment"):
            return False
        tests += [(match.branch, branches)] if branches != [] else []
    return all_hold([*truths, *(holds(test, value, step, strict=strict) for test, value in tests)])


def _runs_in(folder: str, part: Part, facts: Facts) -> Truth:
    """The project's root stands for the whole project, with its worktrees."""
    wanted = Scene(facts.project or facts.cwd).path(facts.expand_home(folder))
    cwd = part.scene.cwd if part.scene.is_local else facts.cwd
    if cwd is None or wanted is None:
        return None
    return is_within(cwd, wanted) or (wanted == facts.project and facts.is_in_project(cwd))


def _covers(match: Match, part: Part, facts: Facts) -> bool:
    """Argument by argument, against the part itself or a wrapper around it, and only where the agent works."""
    scene, program = part.scene, facts.expand_home(match.words[0])
    if not scene.outer and "*" not in program and not part.words[0].text.endswith(program):
        return False  # the usual case: another program
    if part.kind == "tool" or not (scene.cwd == facts.cwd or facts.is_in_project(scene.cwd) or not scene.is_local):
        return False
    pattern, named = [facts.expand_home(word) for word in match.words], _assignments(match, facts)
    if not scene.tags and part.kind != "code" and _same_words(pattern, part.words):
        return are_named(named, scene.assigned) if part.kind == "command" or named else True
    # `find ...` must not cover whatever `-exec` runs, nor any wrapper the redirections inside it.
    is_open = pattern[-1] == _ANY_FURTHER and part.program not in pattern
    if is_open or (part.kind in ("write", "assignment") and not scene.script):
        return False
    wrappers = wrappers_of(part)[: 1 if scene.tags else None]
    return any(_same_words(pattern, words) and are_named(named, assigned) for words, assigned in wrappers)


def _covers_assignment(match: Match, step: RiskStep, part: Part, facts: Facts) -> bool:
    """An assignment that the rule names, if only the rule's own command runs under it."""
    if part.kind != "assignment" or not match.assignments:
        return False
    name, _, text = part.words[-1].text.partition("=")
    if not is_named(_assignments(match, facts), given := (name, Word(text, part.words[-1].resolved))):
        return False
    under = [each for each in parts_of(step, facts, {}) if each.kind != "assignment" and given in each.scene.assigned]
    return bool(under) and all(_covers(match, each, facts) for each in under)


def _assignments(match: Match, facts: Facts) -> list[tuple[str, str]]:
    """A sourced file's path starts at the project's root."""
    root, named = Scene(facts.project or facts.cwd), [(n, facts.expand_home(value)) for n, value in match.assignments]
    return [(name, (name == SOURCED and value != "*" and root.path(value)) or value) for name, value in named]


def _same_words(pattern: list[str], words: Words) -> bool:
    if pattern[-1] == _ANY_FURTHER:
        pattern, words = pattern[:-1], words[: len(pattern) - 1]
    if len(words) != len(pattern) or not all(word.resolved for word in words):
        return False
    texts = [word.text for word in words]
    if texts and not pattern[0].startswith("/"):
        texts[0] = _SYSTEM_FOLDER.sub("", texts[0])
    return all(map(word_fits, pattern, texts))


def _resembles(match: Match, part: Part, facts: Facts) -> Truth:
    """The same program, with the pattern's arguments anywhere among its own."""
    program = program_of(words_of(match.words[0]))
    commands = (*part.scene.outer, *[part.words] * (part.kind != "tool"))
    if not (alike := [words for words in commands if wildcard(program, program_of(words), strict=False)]):
        return False
    wanted = [without_placeholders(facts.expand_home(word)) for word in match.words[1:] if word != _ANY_FURTHER]
    has_arguments = any_holds(
        all_hold(
            any_holds([_has(argument, at, words, part.scene, facts), _pushes_to(argument, at, part, facts)])
            for at, argument in enumerate(wanted, 1)
        )
        for words in alike
    )
    return all_hold([has_arguments, may_be_set(_assignments(match, facts), part.scene.assigned)])


def _pushes_to(argument: str, position: int, part: Part, facts: Facts) -> Truth:
    """Whether the argument is the remote or a branch of a push that does not name it."""
    if position == 1 or argument.startswith("-") or (branches := pushed_branches(part, facts)) == []:
        return False
    implied = [*(branches or ()), *(word.text for word in spelled_out(part, facts)[2:])]
    return any(wildcard(argument, text, strict=False) for text in implied) or (None if branches is None else False)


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
