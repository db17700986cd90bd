"""Calls that leave a shell or console waiting for commands."""

import re
from collections.abc import Mapping

from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part, has_flag, operands_of
from guardrail.calls.tools import parts_of
from guardrail.steps import RiskStep

_INTERPRETER = re.compile(
    r"(?:ba|z|da|k|a|fi|t?c|pw)?sh|powershell|cmd|wsl|nu"
    r"|i?python|pypy3?|node|deno|bun|irb|ruby|perl|php|lua|R|iex"
)
# These take a database or a user, and read commands unless an option supplies one.
_CONSOLE = re.compile(r"psql|mysql|mariadb|sqlite3|duckdb|mongosh|mongo|su|script")
_SUBCONSOLE = re.compile(
    r"\b(?:rails (?:c|console|db|dbconsole)|manage\.py (?:db)?shell\w*|artisan tinker|(?:poetry|pipenv) shell)$"
    r"|^(?:docker|podman|kubectl) (?:.* )?(?:attach\b|-(?:it|ti|i|-interactive|-stdin)\b)"
    r"|^(?:redis|valkey)-cli(?: -\S+ \S+)*$|^(?:ssh|sftp)(?: -\S+ \S+| -\w+)* \S+$|^sudo -\w*[is]$"
)
_NO_SESSION = ("--version", "--help", "--test", "--list", "--file", "--eval", "--command", "--revision")


def opens_console(step: RiskStep, shells: Mapping[str, str]) -> bool:
    return any(part.kind == "command" and _waits(part) for part in parts_of(step, Facts.of_text(step), shells))


def _waits(part: Part) -> bool:
    words = part.words
    if _INTERPRETER.fullmatch(part.program):
        texts = [word.text for word in words[1:]]
        if texts[:1] in (["-i"], ["-s"]) and part.program not in ("perl", "ruby", "php"):
            return True
        return all(word.text == "-" for word in operands_of(words)) and not has_flag(words, "vVhm", *_NO_SESSION)
    if _CONSOLE.fullmatch(part.program):
        has_statement = part.program in ("sqlite3", "duckdb") and len(operands_of(words)) > 1
        return not (has_statement or has_flag(words, "cflV", *_NO_SESSION))
    return bool(_SUBCONSOLE.search(" ".join(word.text for word in words[:50])))
