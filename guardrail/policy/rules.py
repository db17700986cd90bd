"""Whether a rule applies to one part of a call. Allowing is exact; asking and denying are generous."""

import re
from itertools import chain, repeat

from guardrail._util.hashing import fingerprint
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Assigned, Part, Scene, Word, Words, has_flag, program_of, words_of
from guardrail.calls.paths import folded
from guardrail.calls.places import is_within
from guardrail.calls.pushes import pushed_branches, spelled_out
from guardrail.calls.steering import SOURCED
from guardrail.calls.tools import parts_of
from guardrail.policy.assignments import are_named, is_named, may_be_set
from guardrail.policy.conditions import Truth, all_hold, any_holds, holds, lookup, negate
from guardrail.policy.patterns import is_path_on_windows, path_form, wildcard, without_placeholders, word_fits
from guardrail.policy.schema import USER, Match, Rule
from guardrail.steps import RiskStep

_SYSTEM_FOLDER = re.compile(r"^/(?:usr/(?:local/)?)?s?bin/")
_ANY_FURTHER = "..."


def applies(rule: Rule, step: RiskStep, part: Part, facts: Facts) -> Truth:
    """Whether the rule applies. A `require` rule applies to a call that fails it.

    Returns None if a condition cannot be decided, and the call then asks.
    """
    allows, match = rule.action == "allow", rule.match
    if (truth := _is_about(match, step, part, facts, strict=allows)) is False:
        return False
    passes = _passes(match, step, part, facts, strict=allows or bool(rule.require))
    if rule.require:
        holding: Truth = not passes or bool(_unmet(rule, step, facts))
    elif allows:
        holding = all_hold([passes, None if _unmet(rule, step, facts) else True])
    else:
        holding = all_hold([passes, _is_sourced(match, facts, strict=False)])
    if holding is False:
        return False
    excepted = any_holds(_matches(each, step, part, facts, strict=not allows) for each in rule.except_)
    return all_hold([truth, holding, negate(excepted)])


def why_it_applies(rule: Rule, step: RiskStep, facts: Facts) -> str:
    """Says why a rule stops a call, in words that complete "The part ..."."""
    if not rule.require:
        return f"matches the rule `{rule.label}`. {rule.reason or ''}"
    return f"{_unmet(rule, step, facts) or 'does not meet'} the rule `{rule.label}`. {rule.reason or ''}"


def doubt_about(rule: Rule, step: RiskStep, part: Part, facts: Facts) -> str:
    """Says why `applies` returned None, in words that complete "The part ..."."""
    if rule.allow and (unmet := _unmet(rule, step, facts)):
        return f"{unmet} the rule `{rule.label}`. {rule.reason or ''}"
    if pushed_branches(part, facts) is None:
        return f"pushes to a branch that cannot be told, and so may match `{rule.label}`."
    return f"has a value that is missing, unclear or cannot be compared for `{rule.label}`."


def source_key(name: str, sources: list[str], *, strict: bool) -> str:
    """Returns the key under which `facts.recalled` says whether an argument comes from the sources."""
    return fingerprint([name, sources, strict])


def wrappers_of(part: Part) -> list[tuple[Words, Assigned]]:
    """Returns each command around the part, outermost first, with the variables that were set when it started."""
    scene = part.scene
    return list(zip(scene.outer, chain(scene.outer_assigned, repeat(scene.assigned)), strict=False))


def _unmet(rule: Rule, step: RiskStep, facts: Facts) -> str | None:
    """Says how a call fails the rule's `only`, `after` or `from`, in words that complete "The part ... the rule"."""
    match, recalled = rule.match, facts.recalled or {}
    for name, value in step.arguments.items() if match.only is not None else ():
        if value is not None and name not in (match.only or ()):
            return f"has the argument `{name}`, which is not among those of"
    for after in rule.after:
        if not recalled.get(after.key):
            same = f" with the same `{'`, `'.join(after.same)}`" if after.same else ""
            passed = f"returned the right `{'`, `'.join(after.returned)}`" if after.returned else "succeeded"
            return f"does not follow a call to `{'` or `'.join(after.tool)}`{same} that {passed}, against"
    for name, sources in match.sources.items():
        if not recalled.get(source_key(name, sources, strict=True)):
            places = " or ".join("the user" if source == USER else f"`{source}`" for source in sources)
            return f"has a value for `{name}` that does not come from {places}, against"
    return None


def _matches(match: Match, step: RiskStep, part: Part, facts: Facts, *, strict: bool) -> Truth:
    if (truth := _is_about(match, step, part, facts, strict=strict)) is False:
        return False
    return all_hold([truth, _passes(match, step, part, facts, strict=strict), _is_sourced(match, facts, strict=strict)])


def _is_about(match: Match, step: RiskStep, part: Part, facts: Facts, *, strict: bool) -> Truth:
    """Whether the part has the match's tool, command and folder, and is a push if the match tests a branch."""
    if not match.names(step.tool):
        return False
    truth: Truth = True
    if match.command and strict:
        truth = _covers(match, part, facts) or _covers_assignment(match, step, part, facts)
    elif match.command:
        truth = _resembles(match, part, facts)
    if truth is False:
        return False
    if match.branch and pushed_branches(part, facts) == [] and not (strict and part.kind == "assignment"):
        return False
    return all_hold([truth, _runs_in(match.folder, part, facts)]) if match.folder else truth


def _passes(match: Match, step: RiskStep, part: Part, facts: Facts, *, strict: bool) -> Truth:
    tests = [(test, lookup(step.arguments, name)) for name, test in match.where.items() if test.tests]
    tests += [(test, lookup(step.context, name)) for name, test in match.context.items()]
    tests += [(match.task, step.task)] if match.task else []
    if match.branch and (branches := pushed_branches(part, facts)) != []:
        tests += [(match.branch, branches)]
    return all_hold(holds(test, value, step, strict=strict) for test, value in tests)


def _is_sourced(match: Match, facts: Facts, *, strict: bool) -> Truth:
    recalled = facts.recalled or {}
    return all_hold(recalled.get(source_key(name, each, strict=strict)) for name, each in match.sources.items())


def _runs_in(folder: str, part: Part, facts: Facts) -> Truth:
    """Whether the part runs in or under the folder. The project's root also stands for its worktrees."""
    wanted = Scene(facts.project or facts.cwd).path(facts.expand_home(folder))
    cwd = part.scene.cwd if part.scene.is_local else facts.cwd
    if cwd is None or wanted is None:
        return None
    return is_within(cwd, wanted) or (folded(wanted) == folded(facts.project or "") and facts.is_in_project(cwd))


def _covers(match: Match, part: Part, facts: Facts) -> bool:
    """Whether an allow rule's command matches the part, or a wrapper around it, argument by argument.

    On this machine, it matches only in the agent's folder or its project.
    """
    scene, program = part.scene, facts.expand_home(match.words[0])
    on_windows = scene.windows or facts.is_windows
    is_alike = on_windows and program_of(words_of(program)).lower() == part.program.lower()
    if not (scene.outer or is_alike or "*" in program or part.words[0].text.endswith(program)):
        return False  # the usual case: another program
    if part.kind == "tool" or not (scene.cwd == facts.cwd or facts.is_in_project(scene.cwd) or not scene.is_local):
        return False
    pattern, named = [facts.expand_home(word) for word in match.words], _assignments(match, facts)
    if not scene.tags and part.kind != "code" and _same_words(pattern, part.words, on_windows):
        return are_named(named, scene.assigned) if part.kind == "command" or named else True
    is_spelled = any(_same_words(pattern, words, on_windows) for words in scene.spellings)
    if is_spelled and not scene.tags and part.kind in ("command", "write"):
        return are_named(named, scene.assigned)
    # `find ...` must not cover whatever `-exec` runs, nor any wrapper the redirections inside it.
    is_open = pattern[-1] == _ANY_FURTHER and part.program not in pattern
    if is_open or (part.kind in ("write", "assignment") and not scene.script):
        return False
    wrappers = wrappers_of(part)[: 1 if scene.tags else None]
    return any(_same_words(pattern, words, on_windows) and are_named(named, assigned) for words, assigned in wrappers)


def _covers_assignment(match: Match, step: RiskStep, part: Part, facts: Facts) -> bool:
    """Whether the part is an assignment that the rule names, and only the rule's own command runs under it."""
    if part.kind != "assignment" or not match.assignments:
        return False
    name, _, text = part.words[-1].text.partition("=")
    if not is_named(_assignments(match, facts), given := (name, Word(text, part.words[-1].resolved))):
        return False
    under = [each for each in parts_of(step, facts, {}) if each.kind != "assignment" and given in each.scene.assigned]
    return bool(under) and all(_covers(match, each, facts) for each in under)


def _assignments(match: Match, facts: Facts) -> list[tuple[str, str]]:
    """Returns the rule's assignments with their paths expanded. A sourced file's path starts at the project's root."""
    root, named = Scene(facts.project or facts.cwd), [(n, facts.expand_home(value)) for n, value in match.assignments]
    return [(name, (name == SOURCED and value != "*" and root.path(value)) or value) for name, value in named]


def _same_words(pattern: list[str], words: Words, on_windows: bool) -> bool:
    if pattern[-1] == _ANY_FURTHER:
        pattern, words = pattern[:-1], words[: len(pattern) - 1]
    if len(words) != len(pattern) or not all(word.resolved for word in words):
        return False
    texts = [word.text for word in words]
    if texts and not pattern[0].startswith("/"):
        texts[0] = _SYSTEM_FOLDER.sub("", texts[0])
    if not (on_windows and texts):
        return all(map(word_fits, pattern, texts))
    programs = (text.lower().removesuffix(".exe") for text in (pattern[0], texts[0]))
    return _fits_on_windows(*programs) and all(map(_fits_on_windows, pattern[1:], texts[1:]))


def _fits_on_windows(pattern: str, text: str) -> bool:
    """Compares paths without regard to case. Other arguments keep their case, since `-d` is not `-D`."""
    return word_fits(pattern, text) or (is_path_on_windows(text) and word_fits(path_form(pattern), path_form(text)))


def _resembles(match: Match, part: Part, facts: Facts) -> Truth:
    """Whether the part runs the rule's program, with the rule's arguments anywhere among its own."""
    fold = str.lower if part.scene.windows or facts.is_windows else str
    program = fold(program_of(words_of(match.words[0])))
    commands = (*part.scene.outer, *[part.words] * (part.kind != "tool"))
    if not (alike := [words for words in commands if wildcard(program, fold(program_of(words)), strict=False)]):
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
    path = Scene(facts.project or facts.cwd, windows=scene.windows).path(argument)
    is_caseless = scene.windows and not re.fullmatch(r"-\w", argument)  # `-d` is still not `-D`
    for word in words[1:]:
        if wildcard(argument, word.text, strict=False) or word.text.startswith(f"{argument}="):
            return True
        if is_caseless and wildcard(argument.lower(), word.text.lower(), strict=False):
            return True
        if path and wildcard(folded(path), folded(scene.path(word.text) or ""), strict=False):
            return True
    same_place = next(iter(words[position:]), Word(""))
    return None if not same_place.resolved and same_place.text.startswith("$") else argument == "*"
