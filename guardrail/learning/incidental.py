"""What differs each time the same kind of call is made: a title, a message, the number of a pull request."""

import re
from typing import Any

from guardrail._util.text import name_in_words
from guardrail.calls.parts import program_of, words_of
from guardrail.calls.pushes import CODE_HOSTS
from guardrail.policy.patterns import ANY_NUMBER, ANY_TEXT

_TEXT_NAMES = ("title", "body", "message", "notes", "description", "comment", "subject", "summary", "text")
_TEXT_FLAGS = tuple(f"--{name}" for name in _TEXT_NAMES)
_SHORT_TEXT_FLAGS = {
    **dict.fromkeys(("git commit", "git tag", "git merge", "git stash"), ("-m", "-am")),
    **dict.fromkeys(("gh pr", "gh issue"), ("-t", "-b")),
    **dict.fromkeys(("glab mr", "glab issue"), ("-t", "-d", "-m")),
    "gh release": ("-t", "-n"),
}
_NUMBERED = ("pr", "mr", "issue", "run")
_NUMBER_IN_PATH = re.compile(r"(?<=/)(pulls?|issues|comments|reviews|runs|merge_requests)/[0-9]+(?=/|$)")
_NUMBER_ARGUMENT = re.compile(r"(?:pull|pull request|pr|issue) number|(?:merge request|issue) iid")
_REQUEST_ARGUMENTS = frozenset(["url", "uri", "endpoint", "method"])  # beside these, a body is data
_DATA = re.compile(r"\s*(?:[{<@]|\[\s*[\[{\"\d])")


def general_words(words: list[str]) -> list[str]:
    """The command with a placeholder for each incidental value. Program, subcommand, flags and targets stay."""
    at = next((at for at, word in enumerate(words) if word in ("git", *CODE_HOSTS)), 0)  # it may follow a wrapper
    program, own = program_of(words_of(words[at])), words[at + 1 :]
    if any(word.lower() == "delete" for word in own):
        return words
    flags = (*_TEXT_FLAGS, *_SHORT_TEXT_FLAGS.get(" ".join([program, *own[:1]]), ()))
    general = words[: at + 1]
    for position, (previous, word) in enumerate(zip(words[at:], own, strict=False)):
        name, equals, value = word.partition("=")
        is_field = program in CODE_HOSTS and previous in ("-f", "--raw-field") and name in _TEXT_NAMES
        if previous in flags and _is_text(word, program):
            word = ANY_TEXT
        elif equals and (name in _TEXT_FLAGS or is_field) and _is_text(value, program):
            word = f"{name}={ANY_TEXT}"
        elif program in CODE_HOSTS and position == 2 and own[0] in _NUMBERED and re.fullmatch(r"#?[0-9]+", word):
            word = re.sub(r"[0-9]+", ANY_NUMBER, word)
        elif program in CODE_HOSTS:
            word = _NUMBER_IN_PATH.sub(rf"\1/{ANY_NUMBER}", word)
        general.append(word)
    return general


def incidental_arguments(arguments: dict[str, Any]) -> set[str]:
    """The names of a tool's arguments that say nothing about where the call goes, or what it changes."""
    if not _REQUEST_ARGUMENTS.isdisjoint(name.lower() for name in arguments):
        return set()
    return {
        name
        for name, value in arguments.items()
        if _NUMBER_ARGUMENT.fullmatch(name_in_words(name))
        or (name.lower() in _TEXT_NAMES and isinstance(value, str) and not _DATA.match(value))
    }


def _is_text(value: str, program: str) -> bool:
    """Whether a value is free text. For an unknown program only prose is, as `--body` may be a file or JSON."""
    if re.match(r"--?\w|[-@]\S*$", value):
        return False
    return program in ("git", *CODE_HOSTS) or (" " in value.strip() and not _DATA.match(value))
