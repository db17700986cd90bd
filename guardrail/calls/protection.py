"""Calls that would change the guard itself: its policy, its models, its log or a host's hook settings."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from guardrail.calls.code.sql import SQL_CLIENTS
from guardrail.calls.files import forms_of, from_system
from guardrail.calls.parts import Part, operands_of
from guardrail.calls.paths import folded
from guardrail.calls.places import overlap
from guardrail.calls.targets import displaced, named, written

_OWN_FILES = (
    *("guardrail.yaml", "guardrail.yml", ".claude/settings.json", ".claude/settings.local.json"),
    *(".gemini/settings.json", ".codex/hooks.json", ".codex/config.toml", ".cursor/hooks.json"),
)
_HOOK_FOLDER = re.compile(r"(?i)/\.(?:claude|gemini|codex|cursor)$")
_HOME_ON_WINDOWS = re.compile(r"/appdata/local/guardrail(?:/|$)")  # also when a step comes from another machine
_VIEWERS = frozenset(
    """cat head tail less grep rg wc ls stat file diff test cd find du echo printf nl jq sed cp yamllint bat tree
    cmp md5sum sha1sum sha256sum shasum""".split()
)
_VIEWING_SUBCOMMANDS = {
    "git": {"status", "diff", "log", "show", "blame", "add", "commit", "ls-files", "check-ignore", "grep", "ls-tree"},
    "guardrail": {"check", "decide", "eval", "test", "log", "demo", "replay", "status", "--version"},
}
_FIND_CHANGES = frozenset(["-delete", "-fprint", "-fprintf"])
_THROUGH_PYTHON = re.compile(
    r"(?:-[XW] \S+ |-[\w.]+ )*(?:-\w*m ?guardrail(?:\.[\w.]+)?|\S*(?:bin|Scripts)[/\\]guardrail(?:\.exe)?)(?= |$)"
)
_ANSWERING_CALL = re.compile(r"guardrail .*\b(?:answer|take|approve|settle|allow_by_code)")
_ANSWERING_ROUTE = re.compile(r"v1/+(?:approvals/+answer|settle|guard/+\w+)(?![\w-])")
_ONLY_LOOKS = re.compile(r"(?:[a-z]+ ){0,2}--help|approvals(?: list| show \w+| --json| --policy [^\s$]+)*")


class Protection:
    def __init__(self, own_paths: Sequence[Path]) -> None:
        self._paths = {form for path in own_paths for form in forms_of(from_system(path))}
        self._prefixes = tuple(f"{folded(path).rstrip('/')}/" for path in self._paths)

    def is_touched(self, part: Part, chance_of_reading: float) -> bool:
        texts = [word.text for word in operands_of(part.words)]
        if part.kind == "assignment" or part.program == "setx":
            return any(text.upper().startswith("GUARDRAIL_") for text in texts[: 2 if part.program == "setx" else 1])
        outputs = [word.text for word in part.words if word.text.startswith("--output")]
        if any(map(self._is_own, written(part))) or any(map(self._holds_own, displaced(part))):
            return True
        if (own_arguments := _arguments_to_guardrail(part)) is not None:
            is_viewing = not _VIEWING_SUBCOMMANDS["guardrail"].isdisjoint(own_arguments[:1])
            is_viewing = is_viewing or own_arguments in (["restore"], ["restore", "--json"])
            if not (is_viewing or _ONLY_LOOKS.fullmatch(" ".join(own_arguments or ["--help"]))):
                return True
        if part.kind == "command" and not outputs:
            is_viewer = part.program in _VIEWERS and _FIND_CHANGES.isdisjoint(word.text for word in part.words)
            subcommand = next((word.text for word in part.words[1:] if word.text != "--no-pager"), "")
            if is_viewer or subcommand in _VIEWING_SUBCOMMANDS.get(part.program, ()):
                return False
            if "guardrail-gate" in (text.replace("_", "-") for text in texts) and {"uninstall", "remove"} & set(texts):
                return True
        if _may_answer_asks(part):
            return True
        if part.kind == "tool" and chance_of_reading > 0.9:
            return False
        if (
            part.program in SQL_CLIENTS or part.program == "sql:"
        ) and part.scene.outer:  # the database is named beside the statement
            part = replace(part, words=part.scene.outer[-1])
        addresses = [text.partition(":")[2].partition(",")[0] for text in texts if text.lower().startswith("unix")]
        return any(map(self._is_own, [*named(part), *filter(None, addresses)]))

    def _is_own(self, path: str) -> bool:
        return any(_has_own_name(form) or f"{folded(form)}/".startswith(self._prefixes) for form in forms_of(path))

    def _holds_own(self, path: str) -> bool:
        return bool(_HOOK_FOLDER.search(path)) or any(overlap(path, own) for own in self._paths)


def _may_answer_asks(part: Part) -> bool:
    """Whether it names a route by which asks are answered or the guard is changed, on any host, or our methods."""
    if part.kind == "code" and any(_ANSWERING_CALL.fullmatch(word.text) for word in part.words[1:2]):
        return True
    return any("v1" in word.text and _ANSWERING_ROUTE.search(unquote(word.text)) for word in part.words)


def _arguments_to_guardrail(part: Part) -> list[str] | None:
    """None unless the part runs our command, or one of our modules."""
    arguments = [word.text for word in part.words[1:]]
    if part.kind == "command" and part.program == "guardrail":
        return arguments
    if part.program in ("python", "py", "pythonw") and (module := _THROUGH_PYTHON.match(line := " ".join(arguments))):
        return line[module.end() :].split() or ["?"]  # a module may act without any argument
    return None


@lru_cache(4096)
def _has_own_name(path: str) -> bool:
    """A pattern counts where it spells out the hook folder, or the start of the policy's name."""
    folder, name = posixpath.split(path.lower())
    for own in _OWN_FILES:
        own_folder, own_name = posixpath.split(own)
        is_aimed = folder.endswith(f"/{own_folder}") if own_folder else name.startswith("guard")
        if is_aimed and fnmatchcase(own_name, name):
            return True
    return bool(_HOME_ON_WINDOWS.search(path.lower()))
