"""Scripts in package.json, composer.json and deno.json."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from guardrail.calls.parts import Words, program_of
from guardrail.calls.tasks.files import Task, TaskFiles, split_options, values_of, within

_FOLDER, _FILTER = "--prefix -C --dir --cwd", "--workspace --filter -F --scope"
_EVERY_WORKSPACE = ("--workspaces", "-ws", "-r", "--recursive")
_INSTALL = ["install", "prepare"]
_LIFECYCLE = {  # the scripts that a package manager's own command runs
    **dict.fromkeys(("", "install", "i", "ci"), _INSTALL),
    "t": ["test"],
    "pack": ["prepare", "pack"],
    "publish": ["prepublishOnly", "prepare", "pack", "publish"],
}
_NPM_SHORTHANDS = ("test", "start", "stop", "restart", "version")
_MAX_WORKSPACES = 100


def package_tasks(words: Words, files: TaskFiles) -> Iterator[Task]:
    program = program_of(words)
    selectors = f"{_FILTER} -w" if program == "npm" else _FILTER
    options, operands, passed = split_options(words, f"{_FOLDER} {selectors}")
    filters = values_of(options, selectors)
    if operands[:1] == ["workspace"]:
        filters, operands = operands[1:2], operands[2:]
    if (
        operands[:1] == ["workspaces"]
        or program in ("turbo", "lerna")
        or not options.keys().isdisjoint(_EVERY_WORKSPACE)
    ):
        filters, operands = filters or ["*"], [text for text in operands if text not in ("workspaces", "foreach")]
    is_named = operands[:1] in (["run"], ["run-script"])
    name, *arguments = operands[is_named:] or [""]
    if program == "turbo":
        names, arguments = [name, *arguments], []
    elif is_named or name not in _LIFECYCLE:
        names = [name] * (is_named or program != "npm" or name in _NPM_SHORTHANDS)
    else:
        is_skipped = "--ignore-scripts" in options or arguments or not (name or (program == "yarn" and not options))
        names = [] if is_skipped and _LIFECYCLE[name] is _INSTALL else _LIFECYCLE[name]
    if not names:
        return
    start = within(files.cwd, [*values_of(options, _FOLDER), "."][0])
    for folder in _workspaces(files, start, filters) if filters else [files.nearest(start, ["package.json"])[0]]:
        scripts = _table(_manifest(files, folder, "package.json"), "scripts")
        for step in (hook + name for name in names for hook in ("pre", "", "post")):
            if step in scripts:
                yield Task(f"{scripts[step]} {shlex.join([*arguments, *passed] * (step == name))}", folder)


def parallel_tasks(words: Words, files: TaskFiles) -> Iterator[Task]:
    """run-s and its kin take patterns for scripts. concurrently takes commands, and such patterns after `npm:`."""
    _, operands, _ = split_options(
        words, "-n --names -c --prefix-colors -p --prefix" * (words[0].text == "concurrently")
    )
    folder, _ = files.nearest(files.cwd, ["package.json"])
    scripts = _table(_manifest(files, folder, "package.json"), "scripts")
    for text in operands:
        pattern = re.sub(r"^(?:npm|pnpm|yarn|bun):", "", text)
        files.call.spend(len(scripts) / 10)
        if program_of(words) == "concurrently" and pattern == text:
            yield Task(text, files.cwd)
        else:
            names = (name for name in scripts if fnmatchcase(name, pattern.partition(" ")[0][:100]))
            yield from (Task(shlex.join(["npm", "run", name]), folder) for name in names)


def composer_tasks(words: Words, files: TaskFiles) -> Iterator[Task]:
    options, operands, _ = split_options(words, "-d --working-dir")
    folder = within(files.cwd, [*values_of(options, "-d --working-dir"), "."][0])
    scripts = _table(_manifest(files, folder, "composer.json"), "scripts")
    name = next((text for text in operands if text not in ("run", "run-script")), "")
    for step in (f"pre-{name}-cmd", name, f"post-{name}-cmd"):
        lines = scripts.get(step, [])
        for line in map(str, lines if isinstance(lines, list) else [lines]):
            if "::" not in line:  # a PHP method
                yield Task(re.sub(r"^@(?!php |composer )", "composer ", line).removeprefix("@"), folder)


def deno_tasks(words: Words, files: TaskFiles) -> Iterator[Task]:
    _, operands, _ = split_options(words, "-c --config --cwd")
    if operands[:1] != ["task"] or len(operands) < 2:
        return
    folder, _ = files.nearest(files.cwd, ["deno.json", "package.json"])
    tasks = _table(_manifest(files, folder, "package.json"), "scripts")
    task = (tasks | _table(_manifest(files, folder, "deno.json"), "tasks")).get(operands[1], "")
    if isinstance(task, dict):
        yield from (Task(shlex.join(["deno", "task", str(name)]), folder) for name in _list(task.get("dependencies")))
        task = task.get("command", "")
    yield Task(f"{task} {shlex.join(operands[2:])}" if task else "", folder)


def _workspaces(files: TaskFiles, start: str, filters: list[str]) -> Iterator[str]:
    """The folders of the packages that the filters name. A filter that we cannot apply names them all."""
    for root in files.upwards(start):
        listed = _manifest(files, root, "package.json").get("workspaces")
        patterns = _list(listed.get("packages") if isinstance(listed, dict) else listed)
        patterns += re.findall(r"(?m)^ *+- *+['\"]?([\w./*-]+)", files.read(root, "pnpm-workspace.yaml"))
        if patterns:
            break
    paths = (path for pattern in patterns[:20] for path in files.matching(f"{root}/{pattern}/package.json"))
    for folder in list(dict.fromkeys(map(posixpath.dirname, paths)))[:_MAX_WORKSPACES]:
        package = str(_manifest(files, folder, "package.json").get("name"))
        names = (package, package.rpartition("/")[2], posixpath.relpath(folder, root))
        wanted = ["*" if re.search(r"\.\.\.|[!\[{]", text) else text.removeprefix("./").rstrip("/") for text in filters]
        if any(fnmatchcase(name, pattern[:100]) for name in names for pattern in wanted):
            yield folder


def _manifest(files: TaskFiles, folder: str, name: str) -> dict[str, Any]:
    try:
        manifest = dict(json.loads(files.read(folder, name)))
    except (ValueError, TypeError):
        return {}  # the package manager cannot run it either
    used = {key: manifest[key] for key in ("name", "scripts", "tasks", "workspaces") if key in manifest}
    if (path := within(folder, name)) in files.call.facts.scripts:
        files.call.facts.scripts[path] = json.dumps(used)  # the log keeps no more than this
    return used


def _table(manifest: dict[str, Any], key: str) -> dict[str, Any]:
    return manifest[key] if isinstance(manifest.get(key), dict) else {}


def _list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list) else []
