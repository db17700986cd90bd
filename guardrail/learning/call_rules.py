"""The allow rule for a part of a call. `check`, the review page and `guardrail allow` all draft theirs here."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from typing import Any

from guardrail.calls.effects import GRAVE_EFFECTS, may_be_grave
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Assigned, Part, Word, Words, program_of
from guardrail.calls.privacy import WITHHELD_START
from guardrail.calls.pushes import CODE_HOSTS, pushed_branches
from guardrail.calls.steering import SOURCED
from guardrail.calls.tools import parts_of
from guardrail.errors import GuardrailError
from guardrail.gates.risk.findings import Finding
from guardrail.learning.incidental import general_words, incidental_arguments
from guardrail.policy.assignments import steering
from guardrail.policy.patterns import ANY_NUMBER, ANY_TEXT
from guardrail.policy.rules import applies, wrappers_of
from guardrail.policy.schema import Rule
from guardrail.policy.writing import rule_line
from guardrail.redact import REDACTED
from guardrail.steps import RiskStep
from guardrail.verdict import Cause, Verdict

_LONGEST_RULE = 1_000  # YAML takes no longer key
_FILE_PROGRAMS = (">", ">>", "cat", "ls", "grep", "cp", "mv", "rm")  # what file tools appear as
_PATTERN_MARKS = ("*", ANY_TEXT, ANY_NUMBER)  # none can be escaped
_STANDARD_INPUT = ("-", "@-", "/dev/stdin")
_ACTS_ON_INPUT = "it acts on its input, which a rule cannot fix."
_TEXT_FILE_FLAGS = ("--body-file", "--notes-file")


class NoRule(GuardrailError):
    """No rule can allow the part without allowing more. The message completes "There is no safe rule, because"."""


def is_grave(finding: Finding) -> bool:
    """Whether the part may be grave or change production. Without a model to tell, it may."""
    return may_be_grave(finding.probabilities) or finding.answer in GRAVE_EFFECTS or _is_production(finding)


def has_grave_stop(verdict: Verdict) -> bool:
    """Whether one of the parts for which the call is stopped may be grave."""
    return any(is_grave(finding) for finding in verdict.findings if finding.ruling.action != "allow")


def rule_for(finding: Finding, step: RiskStep, facts: Facts, *, general: bool = False, local: bool = False) -> Rule:
    """The narrowest rule that clears a stopped part. Raises NoRule.

    With `general` it leaves out titles, messages and the like, unless the effect is grave.
    With `local` it names the project, for a policy that serves several.
    """
    part, ruling = finding.part, finding.ruling
    if ruling.outranks_allow_rules or (ruling.decided_by == "rule" and not _is_production(finding)):
        raise NoRule(f"it {ruling.why}")
    if part.unread:
        raise NoRule(f"it cannot be read: {part.unread}.")
    if part.kind == "write" and finding.probabilities and is_grave(finding):
        raise NoRule("a rule cannot fix what is written.")
    if part.kind == "command" and _is_fed_commands(part, step, facts):
        raise NoRule(_ACTS_ON_INPUT)
    general = general and not is_grave(finding)
    is_spelled_out = part.scene.outer or part.kind == "assignment" or is_named_in(part.program, step)
    if part.kind == "tool" or not (is_spelled_out or part.program in _FILE_PROGRAMS):
        matches = iter([_tool_match(step, general)])
    else:
        place = _place(part, facts, local) | ({} if is_spelled_out else {"tool": escape(step.tool)})
        matches = ({"command": command, **place} for command in _commands(part, facts, general))
    for match in matches:
        with suppress(ValueError):  # not a rule that a policy accepts
            rule = Rule.model_validate({"allow": match})
            if REDACTED in (line := rule_line(rule)) or WITHHELD_START in line:
                raise NoRule("one of its values is a secret, or was too long for the log.")
            if len(line) > _LONGEST_RULE:
                raise NoRule(f"the rule would be longer than {_LONGEST_RULE:,} characters.")
            if applies(rule, step, part, facts):
                return rule
    raise NoRule("it runs outside the project, or holds a wildcard or a value that its command line does not show.")


def _is_production(finding: Finding) -> bool:
    return finding.ruling.cause is Cause.PRODUCTION


def is_named_in(program: str, step: RiskStep) -> bool:
    """Whether the call is a command line that names the program."""
    lines = [str(value) for name, value in step.arguments.items() if name.lower() not in ("content", "new_string")]
    return any(re.search(rf"(?<![\w-]){re.escape(program)}(?![a-zA-Z_-])", line) for line in lines)


def _tool_match(step: RiskStep, general: bool) -> dict[str, Any]:
    arguments = {name: value for name, value in sorted(step.arguments.items()) if value is not None}
    free = incidental_arguments(arguments) if general else set()
    if nested := [name for name, value in arguments.items() if not isinstance(value, str | int | float)]:
        raise NoRule(f"its argument `{nested[0]}` is a list or an object, which a rule cannot fix exactly.")
    fixed = {name: value for name, value in arguments.items() if name not in free}
    return {"tool": escape(step.tool), "where": fixed, "only": list(arguments)}


def _place(part: Part, facts: Facts, local: bool) -> dict[str, Any]:
    """The conditions on where the command runs, and where it pushes to."""
    place: dict[str, Any] = {}
    if (branches := pushed_branches(part, facts)) is None:
        raise NoRule("the branch that it would push to cannot be told.")
    if not {word.text for word in part.words}.issuperset(branches) and not part.scene.script:
        place["branch"] = branches[0] if len(branches) == 1 else branches
    root = facts.project or facts.cwd
    folder = part.scene.cwd if part.scene.is_local and not part.scene.script else facts.cwd
    if folder == facts.cwd and part.program in ("git", *CODE_HOSTS):  # they act on the whole repository
        folder = root
    if folder and (local or folder != root):
        place["folder"] = folder if local else folder.removeprefix(f"{root}/")
    return place


def _commands(part: Part, facts: Facts, general: bool) -> Iterator[str]:
    """The ways to name the part, best first."""
    for words, assigned in _spellings(part):
        texts = [word.text for word in words]
        shown = general_words(texts) if general else texts
        settings = steering(assigned) if part.kind in ("command", "code") else []
        literal = [text for text, kept in zip(texts, shown, strict=True) if text == kept]
        literal += [value.text for _, value in settings]
        for previous, text in zip(["", *texts], texts, strict=False):
            if text in _STANDARD_INPUT and not (general and previous in _TEXT_FILE_FLAGS):
                raise NoRule(_ACTS_ON_INPUT)
        if texts[-1] != "..." and not any(mark in text for text in literal for mark in _PATTERN_MARKS):
            yield " ".join([*(_assignment(name, value, facts) for name, value in settings), *map(_quoted, shown)])


def _assignment(name: str, value: Word, facts: Facts) -> str:
    text = value.text.removeprefix(f"{facts.project or facts.cwd}/") if name == SOURCED else value.text
    return f"{name}={shlex.quote(text)}"


def _spellings(part: Part) -> Iterator[tuple[Words, Assigned]]:
    """The script that holds the part, else the part itself, else a wrapper that spells it out."""
    wrappers = wrappers_of(part)
    if part.scene.script and wrappers:
        yield wrappers[0]
        return
    spelling_it = [(words, assigned) for words, assigned in reversed(wrappers) if _spells_out(words, part)]
    yield from (each for each in spelling_it if _has_own_options(each[0], part))
    is_sent_by_client = wrappers and program_of(wrappers[-1][0]) == part.program != "git"  # which names the host
    if not is_sent_by_client:
        yield part.words, part.scene.assigned
    yield from spelling_it


def _has_own_options(wrapper: Words, part: Part) -> bool:
    """Whether the wrapper has flags of its own, as `conda run -n NAME` has. They may say where the command acts."""
    own, command = wrapper[: -len(part.words)], wrapper[-len(part.words) :]
    return command == part.words and any(word.is_flag for word in own)


def _spells_out(wrapper: Words, part: Part) -> bool:
    return _names(part.words[1:]) <= _names(wrapper)


def _is_fed_commands(part: Part, step: RiskStep, facts: Facts) -> bool:
    """Whether the part is a console that is fed commands. A rule for it would cover whatever it is fed."""
    inner = (each for each in parts_of(step, facts, {}) if part.words in each.scene.outer and not each.scene.script)
    return any(each.program == part.program and not _spells_out(part.words, each) for each in inner)


def _names(words: Words) -> set[str]:
    return set(re.findall(r"\w+", " ".join(word.text for word in words).lower()))


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(rf">>?|(?:{ANY_TEXT}|{ANY_NUMBER}|[\w@%+=:,./-])+", text)
    return text if is_plain else shlex.quote(text)
