"""Words as Windows reads them: paths, environment variables and command lines."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from guardrail.calls.call import Call, Scope
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Scene, Word, Words
from guardrail.calls.paths import from_windows, is_plainly_windows, windows_variable, without_home_drive
from guardrail.calls.shell.commands import assign
from guardrail.calls.shell.words import join

# In cmd's text, `$` is a plain character. This one stands for the `$` of a value that is not known.
UNKNOWN_MARK = "\ue000"
_PERCENT_VARIABLE = re.compile(r"%([A-Za-z_][\w()]*+)(:[^%\n]{1,100})?%")
_ARGUMENT = re.compile(r'(?:\\"(?=[^\s"])|"(?:\\"(?=[^\s"]|"(?!\S))|[^"])*+"?|[^\s"])++')
_RELATIVE_PATH = re.compile(r"[\w.$*@-][\w.$*@ -]*+(?:\\[\w.$*@-][\w.$*@ -]*+)*+\\?|\.{1,2}\\.*")
_OPTION_NAME = re.compile(r"--?[\w-]++[=:]|@")
_TAKE_PATTERNS = ("grep", "egrep", "rg", "ag", "sed", "awk", "jq", "echo", "printf", "findstr")


def with_slashes(text: str) -> str:
    return text.replace("\\", "/")


def as_path(word: Word, facts: Facts) -> Word:
    """A word that is known to be a path. A wildcard in it also matches names that start with a dot."""
    text = re.sub(r"(?<![^/])\*\.\*$", "*", from_windows(word.text, facts.home))
    text = f"./{text}" if text.startswith("-") else f"{text}/" if re.fullmatch(r"[A-Z]:", text) else text
    return Word(text, word.resolved and "*" not in text)


def as_argument(word: Word, program: str, facts: Facts) -> Word:
    """A word that may be a path. If it looks like one, it is spelt as it would be in a POSIX shell."""
    if len(word.text) > 1000 or not re.search(r"[\\~]", word.text):
        return word
    option = found[0] if (found := _OPTION_NAME.match(word.text)) else ""
    text = word.text[len(option) :]
    is_plain = is_plainly_windows(text) and not re.search(r"[\n;|<>\"]| [-/&]", text)
    if is_plain or text == "~" or text.startswith("~/"):
        return Word(option + from_windows(text, facts.home), word.resolved)
    is_relative = program not in _TAKE_PATTERNS and _RELATIVE_PATH.fullmatch(text.replace("/", "\\"))
    return Word(option + with_slashes(text), word.resolved) if is_relative and text.count(" ") < 3 else word


def variable(name: str, call: Call, scope: Scope) -> Word:
    """The value of an environment variable."""
    name = name.upper()
    usual = windows_variable(name, call.facts.home) or (scope.scene.cwd if name == "CD" else None)
    return scope.variables.get(name) or (Word(usual) if usual else Word(f"${name}", resolved=False))


def set_variable(call: Call, name: str, value: Word, scope: Scope) -> None:
    assign(call, name.upper(), as_argument(value, "", call.facts), scope)
    scope.exported.add(name.upper())


def spelt_as(scene: Scene, *commands: Words) -> Scene:
    """Notes how a Windows command is written, so that rules about it hold for the parts that it amounts to."""
    return replace(reduce(Scene.within, commands, scene), spellings=commands)


def marked(word: Word) -> str:
    return word.text if word.resolved else word.text.replace("$", UNKNOWN_MARK)


def unmarked(text: str) -> Word:
    return Word(text.replace(UNKNOWN_MARK, "$"), UNKNOWN_MARK not in text)


def with_variables(line: str, call: Call, scope: Scope, pattern: re.Pattern[str] = _PERCENT_VARIABLE) -> str:
    """The line with each `%NAME%` filled in, and unknown values marked."""

    def value(found: re.Match[str]) -> str:
        name = found[1].upper()
        if len(name) == 1 and name not in scope.variables:  # as in `--format=%h%n`
            return found[0]
        word = Word(f"${name}", resolved=False) if found[2] else variable(name, call, scope)
        call.spend(1, characters=len(word.text))
        return marked(word)

    return pattern.sub(value, without_home_drive(line))


def split_arguments(line: str) -> Words:
    """The arguments that a program makes of its command line, in which unknown values are marked."""
    texts = (re.sub(r'\\(")(?=[^\s"]|"$)|"', r"\1", found[0]) for found in _ARGUMENT.finditer(line))
    return tuple(map(unmarked, texts))


def command_line(words: Words) -> Word:
    """The words as one line for another shell. A single word is taken to be the whole line."""
    if len(words) == 1:
        return words[0]
    return join((Word(f'"{w.text}"', w.resolved) if re.search(r"\s|^$", w.text) else w for w in words), " ")


def split_switches(words: Iterable[Word]) -> tuple[dict[str, Word], Words]:
    """The switches such as `/s`, `/s/q` and `/c:text` by their names in lower case, and the other words."""
    switches: dict[str, Word] = {}
    others: list[Word] = []
    for word in words:
        if found := re.fullmatch(r"(?s)//?(-?[A-Za-z?]{1,12}\+?)(?::(.*))?", word.text):
            switches[found[1].lower()] = Word(found[2] or "", word.resolved)
        elif re.fullmatch(r"(?:/-?[A-Za-z](?::[\w-]++)?)++|/a:?[a-z-]{1,8}", word.text):
            switches.update((name.partition(":")[0], Word("")) for name in word.text.lower().split("/")[1:])
        else:
            others.append(word)
    return switches, tuple(others)
