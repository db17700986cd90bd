"""Calls that would change the guard itself: its policy, its models, its log or a host's hook settings."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from guardrail.risk.code.sql import SQL_CLIENTS
from guardrail.risk.parts import Part, operands_of
from guardrail.risk.places import is_within, overlap
from guardrail.risk.targets import displaced, named

_OWN_NAME = re.compile(
    r"/(?:guardrail\.ya?ml|\.claude/settings[\w.]*\.json|\.gemini/settings\.json|\.(?:codex|cursor)/hooks\.json)$", re.I
)
_HOOK_FOLDER = re.compile(r"/\.(?:claude|gemini|codex|cursor)(?:/\*)?$")
_VIEWERS = frozenset("cat head tail less grep rg wc ls stat file diff test cd find du echo printf nl jq".split())
_VIEWING_SUBCOMMANDS = {
    "git": {"status", "diff", "log", "show", "blame", "add", "commit", "ls-files"},
    "guardrail": {"check", "decide", "eval", "test", "log", "demo"},
}


class Protection:
    def __init__(self, own_paths: Sequence[Path]) -> None:
        self._paths = {form for path in own_paths for form in (str(path), os.path.realpath(path))}

    def is_touched(self, part: Part, chance_of_reading: float) -> bool:
        texts = [word.text for word in operands_of(part.words)]
        if part.kind == "assignment":
            return texts[0].startswith("GUARDRAIL_")
        if part.kind == "command":
            if part.program in _VIEWERS or _VIEWING_SUBCOMMANDS.get(part.program, set()).intersection(texts[:1]):
                return False
            if part.program == "guardrail" and texts:
                return True
            if "guardrail-gate" in (text.replace("_", "-") for text in texts) and {"uninstall", "remove"} & set(texts):
                return True
        if part.kind == "tool" and chance_of_reading > 0.9:
            return False
        if part.program == "sed" and not any(word.text.startswith(("-i", "--in")) for word in part.words):
            return False
        if part.program in SQL_CLIENTS and part.scene.outer:  # the database is named beside the statement
            part = replace(part, words=part.scene.outer[-1])
        return any(map(self._is_own, named(part))) or any(map(self._holds_own, displaced(part)))

    def _is_own(self, path: str) -> bool:
        forms = (path, os.path.realpath(path)) if "\0" not in path else (path,)
        is_pattern_for_it = "guardrail" in path and fnmatchcase("guardrail.yaml", os.path.basename(path))
        return is_pattern_for_it or any(
            _OWN_NAME.search(form) or any(is_within(form, own) for own in self._paths) for form in forms
        )

    def _holds_own(self, path: str) -> bool:
        return bool(_HOOK_FOLDER.search(path)) or any(overlap(path, own) for own in self._paths)
