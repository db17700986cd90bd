"""Files that a call may change without saying so: those given to a formatter, a patch or any other program."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from guardrail.calls import credentials
from guardrail.calls.changes import changes_of
from guardrail.calls.disk import DiskFacts
from guardrail.calls.files import Search
from guardrail.calls.parts import Part, Word
from guardrail.calls.places import Unreadable
from guardrail.calls.targets import named

_MAX_NAMED, _MAX_LISTED, _MAX_BYTES = 50, 2_000, 10_000_000
_REWRITES_FOLDERS = re.compile(r"format|fmt|--write|--fix|-w|black|isort|--autocorrect|--in-place")
_PATCHED = re.compile(r"\+\+\+ (?:b/)?([^\t]+)")


def files_at_stake(part: Part, facts: DiskFacts) -> Iterator[str]:
    """The files that the part may change and git could not restore. The bounded search ends quietly at a fault."""
    if not part.scene.is_local:
        return
    with suppress(OSError, ValueError, Unreadable):
        for path in _candidates(part, facts):
            if facts.place(path) == "project" and os.path.isfile(path):
                file = facts.destination(path)
                yield from [file] if is_worth_a_copy(file, facts) else []


def is_worth_a_copy(file: str, facts: DiskFacts) -> bool:
    if facts.place(file) != "project" or os.path.getsize(file) > _MAX_BYTES:
        return False
    repository = facts.repository(posixpath.dirname(file))
    return not (repository and repository.can_restore(file)) and not credentials.holds_private_key(file)


def _candidates(part: Part, facts: DiskFacts) -> Iterator[str]:
    words = part.scene.outer[-1] if part.program == "sql:" and part.scene.outer else part.words
    paths = list(filter(facts.may_open, named(replace(part, words=words[:_MAX_NAMED]))))
    if part.program == "patch" or (part.program == "git" and Word("apply") in words[:3]):
        lines = (
            line
            for patch in (*paths, *filter(facts.may_open, part.sources))
            for line in credentials.lines_in(patch) or ()
        )
        yield from filter(None, (part.scene.path(found[1]) for line in lines if (found := _PATCHED.match(line))))
    elif part.program == "sql:" or (part.kind == "command" and part.program != "git" and not changes_of(part)):
        yield from (path for path in paths if path not in facts.scripts)  # what it runs, it does not change
        if any(_REWRITES_FOLDERS.fullmatch(word.text) for word in words[:_MAX_NAMED]):
            folders = [path for path in paths if facts.is_in_project(path) and os.path.isdir(path)]
            search = Search(_MAX_LISTED, lambda folder: _is_left_alone(folder, facts))
            for folder in folders or ([] if any(map(os.path.isfile, paths)) else [part.scene.cwd or "/"]):
                yield from search.files_under(folder) if facts.is_in_project(folder) else ()


def _is_left_alone(folder: str, facts: DiskFacts) -> bool:
    repository = facts.repository(folder)
    is_ignored = repository is not None and folder != repository.root and repository.is_ignored(folder)
    return folder.endswith("/.git") or is_ignored or facts.is_built(folder)
