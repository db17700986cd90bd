"""A file that a command runs: its text, as far as it is known, and the scope in which it runs."""

import posixpath
from dataclasses import replace

from guardrail.calls.call import Call, Scope
from guardrail.calls.parts import Stream, Words
from guardrail.calls.places import Unreadable


def script_scope(call: Call, scope: Scope, command: Words, invocation: Words) -> Scope:
    """An allow rule for the command covers the script's body too, unless the agent may have written that body."""
    path = scope.scene.path(invocation[0].text) or ""
    outer = (
        ()
        if path in call.files or (scope.scene.is_local and call.facts.is_fresh(path))
        else (*scope.scene.outer, command)
    )
    return scope.process(replace(scope.scene, outer=outer, script=invocation[0].text), invocation)


def body_on_disk(call: Call, path: str, scope: Scope) -> str | None:
    """The body of a file on disk, unless it is trusted by its name."""
    if not scope.scene.is_local or call.facts.is_committed(path):
        return None
    try:
        return call.facts.text_of(path)
    except Unreadable as error:
        call.add_unread(posixpath.basename(path), scope.scene, str(error))
        return None


def known_text(call: Call, content: Stream, scope: Scope) -> str:
    """The file's body on disk, then what the call adds to it."""
    on_disk = body_on_disk(call, content.file, scope) if content.file else None
    call.spend(characters=len(on_disk or "") + len(content.text or ""))
    return (on_disk or "") + (content.text or "")
