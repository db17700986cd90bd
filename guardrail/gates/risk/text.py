"""Replaces messages, search patterns and edit scripts with a marker, unless they could act or leak a secret."""

import re
from collections.abc import Iterator
from itertools import pairwise

from guardrail._util.lazy import lazy
from guardrail.calls.code.sql import is_sql
from guardrail.calls.parts import Word, Words, has_flag, operands_of, program_of
from guardrail.calls.places import SECRET_NAME, is_credential

TEXT = Word("⟨text⟩")

_VARIABLE = lazy(r"\$\w+|\$\([\w|-]*\)")
NAME_TAKERS = ("echo", "printf", "cd", "pushd", "which", "whereis", "type", "man", "basename", "dirname")
_MESSAGE_TAKERS = ("git", "gh", "glab", "hg", "jj", "svn")
_MESSAGE_FLAG = lazy(r"-[a-z]*m|--(?:message|body|title|notes|description|grep|format|pretty|jq|author)")
_PROSE_FLAG = lazy(r"--(?:[a-z]+-)?(?:message|title|notes?|description|reason|summary|comment)")
_SENTENCE, _WORDS_OF_A_SENTENCE = re.compile(r"[A-Z][a-z]+[:,]? [\w#`]|[a-z]+(?:\([\w -]+\))?: [a-zA-Z]"), 5
_NAME_TAKING_GIT = ("merge", "checkout", "switch", "branch", "rebase", "log", "diff", "fetch", "pull", "cherry-pick")
_BRANCH_NAME = lazy(r"[A-Za-z]\w*(?:-\w+)+|(?:feat|feature|fix|chore|docs|refactor|release|origin)/[\w/-]*\w")
_MESSAGE_KEYS = ("body", "title", "message", "description", "text")
_SED_EFFECT = lazy(r"(?:^|[;{/\d$])[gip]*[ewW](?: \S|$)")
_SOURCE_FILE = lazy(r"\.(?:py|[jt]sx?|go|rs|rb|java|kt|cs|[ch](?:pp)?|md|rst|html|css)$")
_PATTERN_FLAG = lazy(r"-[a-zA-Z]*e|--regexp|--expression")
# Programs whose first operand is a pattern, with their options that take some other value.
_PATTERN_TAKERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "ag", "ack"), re.compile(r"-[a-zA-Z]*[ABCm]|--(?:in|ex)clude(?:-dir)?")),
    "rg": re.compile(r"-[ABCmtTgj]|--(?:type|glob|max-count|context)"),
    "sed": re.compile("-l"),
    "jq": re.compile("--indent"),
}


def plain(text: str) -> str:
    """Text on one line, without markers, and with long numbers and hashes made alike."""
    text = " ".join(text.replace("⟨", "<").replace("⟩", ">").split())
    return re.sub(r"\b(?:(?=[a-f]*\d)[a-f\d]{7,}|\d{4,})\b", "1000", text)


def without_text(words: Words) -> Words:
    program = program_of(words)
    if program == "git" and _gets_a_setting(words):
        words = (*words[:-1], Word("--get"), words[-1])
    shrink = _without_pattern if program in _PATTERN_TAKERS else _without_messages
    return (words[0], *shrink(program, words))


def _without_messages(program: str, words: Words) -> Iterator[Word]:
    for before, word in pairwise(words):
        name, equals, value = word.text.partition("=")
        has_message = program in _MESSAGE_TAKERS
        if program in NAME_TAKERS and (not word.is_flag or " " in word.text):
            yield from (TEXT, *map(Word, () if word.resolved else _VARIABLE.findall(word.text)))
        elif program == "guardrail" and before.text == "check" and not word.is_flag:
            yield TEXT
        elif equals and value[:1] != "@" and (name in _MESSAGE_KEYS or _takes_text(name, has_message)):
            yield from (Word(name), TEXT)
        elif (_takes_text(before.text, has_message) and not word.is_flag) or _is_sentence(before, word):
            yield TEXT
        elif program == "git" and word is not words[1] and _is_named_by_the_user(words[1].text, word.text):
            yield Word("topic")
        else:
            yield TEXT if before.text in ("-run", "-k") and program in ("go", "pytest", "python") else word


def _gets_a_setting(words: Words) -> bool:
    """`git config NAME` reads, and one more word would make it write."""
    scopes = all(word.text in ("--global", "--local", "--system", "--worktree") for word in words[2:-1])
    return len(words) > 2 and words[1].text == "config" and scopes and "." in words[-1].text and words[-1].resolved


def _takes_text(flag: str, has_message: bool) -> bool:
    return bool(_PROSE_FLAG.fullmatch(flag) or (has_message and _MESSAGE_FLAG.fullmatch(flag)))


def _is_sentence(before: Word, word: Word) -> bool:
    """Whether the word is a sentence of prose, whatever the program. What may be code or SQL does not count."""
    is_code = before.text in ("-e", "-c", "--eval", "--command") or not word.resolved or is_sql(word.text[:200])
    return word.text.count(" ") >= _WORDS_OF_A_SENTENCE and bool(_SENTENCE.match(word.text)) and not is_code


def _is_named_by_the_user(subcommand: str, text: str) -> bool:
    """A branch called `remove-old-api` or `publish-ready` says nothing about the command."""
    return subcommand in _NAME_TAKING_GIT and bool(_BRANCH_NAME.fullmatch(text)) and not is_credential(text)


def _without_pattern(program: str, words: Words) -> Iterator[Word]:
    takes_flag = program != "jq"
    flags = [word.text.partition("=")[0] for word in words[1:] if word.is_flag]
    is_first = not any(flag in ("-f", "--file") or (takes_flag and _PATTERN_FLAG.fullmatch(flag)) for flag in flags)
    # What a search prints can be a secret only if it reads files other than source code.
    files = operands_of(words)[1:]
    may_leak = program in ("sed", "jq", "rg") or has_flag(words, "rR") or bool(files)
    may_leak &= not (files and program != "sed" and all(_SOURCE_FILE.search(file.text) for file in files))
    for before, word in pairwise(words):
        name, equals, value = word.text.partition("=")
        is_operand = before.text == "--" or not (word.is_flag or _PATTERN_TAKERS[program].fullmatch(before.text))
        if takes_flag and equals and _PATTERN_FLAG.fullmatch(name):
            yield _pattern(program, value) if may_leak else TEXT
        elif (takes_flag and _PATTERN_FLAG.fullmatch(before.text)) or (is_first and is_operand and word.text):
            is_first = False
            yield _pattern(program, word.text) if may_leak else TEXT
        else:
            yield word


def _pattern(program: str, text: str) -> Word:
    if program == "sed":
        return Word(text) if "\n" not in text and _SED_EFFECT.search(text) else TEXT
    tells = SECRET_NAME.search(text) if program != "jq" else re.search(r"(?i)env|secret|token", text)
    return Word(" ".join(re.findall(r"[A-Za-z][\w-]+|[=:]", text)[:8])) if tells else TEXT
