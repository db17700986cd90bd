"""Task runners: `npm run x` and `make x` run a script too."""

from collections.abc import Callable, Iterator

from guardrail.calls.call import Call, Scope, TooLarge
from guardrail.calls.parts import Words, program_of, words_of
from guardrail.calls.shell.languages import language_of
from guardrail.calls.shell.scripts import is_committed, known_text, reading_body, script_scope
from guardrail.calls.tasks.files import Task, TaskFiles
from guardrail.calls.tasks.justfiles import just_tasks
from guardrail.calls.tasks.makefiles import make_tasks
from guardrail.calls.tasks.packages import composer_tasks, deno_tasks, package_tasks, parallel_tasks
from guardrail.calls.tasks.taskfiles import taskfile_tasks

TASK_RUNNERS: dict[str, Callable[[Words, TaskFiles], Iterator[Task]]] = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "turbo", "lerna"), package_tasks),
    **dict.fromkeys(("run-s", "run-p", "npm-run-all", "concurrently"), parallel_tasks),
    **dict.fromkeys(("make", "gmake"), make_tasks),
    "composer": composer_tasks,
    "deno": deno_tasks,
    "just": just_tasks,
    "task": taskfile_tasks,
}


def read_tasks(call: Call, words: Words, scope: Scope) -> None:
    if scope.scene.cwd is None:
        return
    files = TaskFiles(call, scope.scene.cwd, lambda path: known_text(call, call.content_of(path), scope))
    tasks: dict[Task, None] = {}  # an ordered set
    is_whole = False
    with call.as_far_as_possible():
        for task in TASK_RUNNERS[program_of(words)](words, files):
            tasks[task] = None
        is_whole = True
    committed = bool(files.used) and all(is_committed(call, path) for path in files.used)
    if not (is_whole or committed):
        raise TooLarge("its Makefile expands to too much text" if "make" in words[0].text else "its tasks are too long")
    for task in tasks:
        name = words_of(files.used[0].rpartition("/")[2]) if files.used else words[:1]
        inner = script_scope(call, scope, words, name, files.used)
        inner.change_folder(task.folder)
        with reading_body(call, inner, committed=committed):
            call.read(language_of("", task.text), task.text, inner)
