"""A file that a command runs: its text, as far as it is known, and the scope in which it runs."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice

from guardrail.calls.call import Call, Scope, TooLarge
from guardrail.calls.changes import changes_of
from guardrail.calls.parts import Part, Stream, Words, words_of
from guardrail.calls.places import Unreadable

_GENERATED = ("configure", "config.status")  # by autoconf, and seldom committed


def script_scope(call: Call, scope: Scope, command: Words, invocation: Words, files: Sequence[str] = ()) -> Scope:
    """An allow rule for the command covers the script's body too, unless the agent may have written that body."""
    paths = files or [scope.scene.path(invocation[0].text) or ""]
    is_fresh = any(path in call.files or (scope.scene.is_local and call.facts.is_fresh(path)) for path in paths)
    outer = () if is_fresh else (*scope.scene.outer, command)
    return scope.process(replace(scope.scene, outer=outer, script=invocation[0].text, spellings=()), invocation)


def is_committed(call: Call, path: str) -> bool:
    is_generated = posixpath.basename(path) in _GENERATED and not call.facts.is_fresh(path)
    return path not in call.files and (is_generated or call.facts.is_committed(path))


def body_on_disk(call: Call, path: str, scope: Scope) -> str | None:
    """None if the file can only be judged by its name."""
    try:
        return call.facts.text_of(path) if scope.scene.is_local else None
    except Unreadable as error:
        if not is_committed(call, path):
            call.add_unread(posixpath.basename(path), replace(scope.scene, committed=False), str(error))
        return None


def known_text(call: Call, content: Stream, scope: Scope) -> str:
    """The file's body on disk, then what the call adds to it."""
    on_disk = body_on_disk(call, content.file, scope) if content.file else None
    call.spend(characters=len(on_disk or "") + len(content.text or ""))
    return (on_disk or "") + (content.text or "")


@contextmanager
def reading_body(call: Call, scope: Scope, *, committed: bool) -> Iterator[None]:
    """While a script's body is read. What cannot be told from a committed one is left to the script's name."""
    before, known = scope.scene, len(call.parts)
    scope.scene = replace(before, committed=committed)
    try:
        with call.as_far_as_possible() if committed else nullcontext():
            yield
    except TooLarge as error:  # a committed script around this one would pass over it
        if before.committed:
            call.parts[Part("code", words_of(before.script or "script"), scope.scene, unread=str(error))] = None
        raise
    finally:
        scope.scene = replace(scope.scene, committed=before.committed)
    for part in list(islice(reversed(call.parts), len(call.parts) - known)):
        if part.scene.committed and _is_untold(part):
            del call.parts[part]


def _is_untold(part: Part) -> bool:
    """Whether the part is unread, or changes only files that variables name."""
    changed = [change.word for change in changes_of(part)]
    return bool(part.unread) or (bool(changed) and all(word.text.startswith("$") for word in changed))
