"""Whether a call may change a file that it does not name, as `git switch` or a script may."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from guardrail._util.text import name_in_words
from guardrail.calls.files import forms_of, from_system
from guardrail.calls.git import root_of
from guardrail.calls.parts import Part
from guardrail.calls.paths import is_absolute
from guardrail.calls.places import overlap
from guardrail.calls.targets import displaced, named, written

_WORKS_ON_FILES = re.compile(r"\b(?:git|repo\w*|branch|patch|files?|folder|directory|archive|extract|unzip|script)\b")


def may_change(parts: Iterable[Part], file: Path) -> bool:
    """True for any program that runs in or above the file's repository (or else its folder), or names a path there."""
    paths = forms_of(from_system(file))
    folders = {root_of(folder) or folder for folder in map(os.path.dirname, paths)}
    for part in parts:
        if part.kind == "assignment" or "remote" in part.scene.tags:
            continue
        if part.kind == "write":
            reached, at_stake = [*written(part), *displaced(part)], paths
        elif part.kind == "tool" and not _WORKS_ON_FILES.search(name_in_words(part.words[0].text)):
            values = (word.text.partition("=")[2] for word in part.words[2:])
            reached, at_stake = [part.scene.path(value) or "/" for value in values if is_absolute(value)], paths
        else:
            reached, at_stake = [part.scene.cwd or "/", *named(part)], folders
        if any(overlap(form, own) for path in reached for form in forms_of(path) for own in at_stake):
            return True
    return False
