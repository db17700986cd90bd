"""Task runners: `npm run x` and `make x` run a script too."""

import posixpath

from guardrail.calls.call import Call, Scope
from guardrail.calls.code.tasks import TASK_FILES
from guardrail.calls.parts import Words, program_of, words_of
from guardrail.calls.shell.scripts import known_text, script_scope


def read_task(call: Call, words: Words, scope: Scope) -> None:
    for name, commands_in in TASK_FILES[program_of(words)](words):
        if path := scope.scene.path(name):
            body = known_text(call, call.content_of(path), scope)
            for command in commands_in(body) if body else ():
                inner = script_scope(call, scope, words, words_of(name))
                inner.change_folder(posixpath.dirname(path))
                call.read("shell", command, inner)
