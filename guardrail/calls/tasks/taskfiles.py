"""The commands that `task` would run, from a Taskfile."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from ruamel import yaml
from ruamel.yaml.error import YAMLError

from guardrail.calls.parts import Words
from guardrail.calls.tasks.files import Task, TaskFiles, filled, split_options, values_of, within

_NAMES = ("Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml", "Taskfile.dist.yml")


def taskfile_tasks(words: Words, files: TaskFiles) -> Iterator[Task]:
    options, operands, passed = split_options(words, "-d --dir -t --taskfile")
    start = within(files.cwd, [*values_of(options, "-d --dir"), "."][0])
    folder, text = files.nearest(start, values_of(options, "-t --taskfile") or _NAMES)
    if not text or not options.keys().isdisjoint(("-n", "--dry", "-l", "--list", "-a", "--list-all", "--summary")):
        return
    try:
        taskfile = _mapping(yaml.YAML(typ="base", pure=True).load(text))  # every value stays text
    except YAMLError:
        return  # `task` cannot run it either
    given = dict(text.split("=", 1) for text in operands if "=" in text) | {"CLI_ARGS": " ".join(passed)}
    tasks, pending = dict(_mapping(taskfile.get("tasks"))), deque([t for t in operands if "=" not in t] or ["default"])
    while pending:
        task = tasks.pop(pending.popleft(), None)
        task = task if isinstance(task, dict) else {"cmds": task}
        variables = {"ROOT_DIR": folder} | _mapping(taskfile.get("vars")) | given | _mapping(task.get("vars"))
        steps = [*_items(task.get("cmds")), *_items(task.get("cmd"))]
        steps += (need if isinstance(need, dict) else {"task": need} for need in _items(task.get("deps")))
        for step in steps:
            files.call.spend(1)
            if isinstance(name := _mapping(step).get("task"), str):
                pending.append(name)
            elif isinstance(command := _mapping(step).get("cmd", _mapping(step).get("defer", step)), str):
                place = _filled(files, task.get("dir", "."), variables)
                yield Task(_filled(files, command, variables), within(folder, place))


def _filled(files: TaskFiles, template: object, variables: dict[str, Any]) -> str:
    if not isinstance(template, str):
        return "$value"
    with files.call.nested():
        return filled(files.call, template, lambda name: _filled(files, variables.get(name.lstrip(".")), variables))


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
