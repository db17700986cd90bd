"""File tools, as the commands that they amount to, so that paths are judged by the same facts everywhere."""

import re
from typing import Any

from guardrail.calls.call import Call
from guardrail.calls.parts import Part, Scene, Stream, Word, words_of
from guardrail.calls.places import is_pattern

_PATH_KEYS = tuple(
    """file_path path paths file_name file target_file notebook_path absolute_path dir_path directory
    source source_path src old_path""".split()
)
_DESTINATION_KEYS = ("destination", "destination_path", "dest", "dst", "new_path")
_FILTER_KEYS = ("glob", "include", "include_pattern", "file_pattern", "includes")
_RANGE_KEYS = ("offset", "limit", "head", "tail", "view_range", "start_line", "end_line", "pages")
_READS_IGNORED = {"no_ignore": True, "include_ignored": True, "includeignoredfiles": True, "respect_git_ignore": False}
_REMOTE_KEYS = frozenset(["repo", "repository", "owner", "project_id", "bucket", "url", "host", "site", "drive_id"])
_NOUNS = frozenset(
    """file files text dir directory folder notebook multi multiple many str based editor tool to in local fs
    content contents media and string lines""".split()
)
_VERBS = {  # the first verb in the tool's name decides
    "rm": ("delete", "remove", "rm", "unlink"),
    "mv": ("move", "rename"),
    "cp": ("copy",),
    ">": ("write", "create", "save", "overwrite"),
    ">>": ("edit", "multiedit", "replace", "insert", "append", "update", "patch"),
    "grep": ("grep", "search"),
    "ls": ("list", "ls", "glob", "tree"),
    "cat": ("read", "view", "open", "cat"),
}
_KNOWN_WORDS = _NOUNS.union(*_VERBS.values())
_PATCH_LINE = re.compile(
    r"(?m)^[ \t]*+\*\*\* (?P<verb>Add File|Update File|Delete File|Move to): *+(?P<path>.*\S)"
    r"|^--- (?:a/)?(?P<old>[^\t\r\n]++).*\n\+\+\+ (?:b/)?(?P<new>[^\t\r\n]+)"
)


def read_file_tool(call: Call, name: set[str], arguments: dict[str, Any], scene: Scene) -> bool:
    """False unless the tool works on this machine's files. `name` holds the words of its name."""
    if not _REMOTE_KEYS.isdisjoint(arguments):
        return False
    if name in ({"apply", "patch"}, {"apply", "diff"}, {"patch"}):
        return read_patch(call, arguments, scene)
    command = next((command for command, verbs in _VERBS.items() if not name.isdisjoint(verbs)), None)
    if command is None or not name <= _KNOWN_WORDS:
        return False
    command = {"view": "cat", "create": ">"}.get(str(arguments.get("command")), command)
    paths, destinations = _paths(call, arguments, _PATH_KEYS), _paths(call, arguments, _DESTINATION_KEYS)
    if command == "cat":
        paths += _paths(call, arguments, _FILTER_KEYS)
        command = "head" if any(arguments.get(key) for key in _RANGE_KEYS) else "cat"
    if not paths and not name.isdisjoint(("grep", "glob", "ls")):
        paths = ["."]
    if command == "grep":
        options = _search_options(call, arguments)
    else:
        options = ["-r"] if command == "rm" and (arguments.get("recursive") or "file" not in name) else []
    is_append = "append" in name or arguments.get("append") is True or arguments.get("mode") == "append"
    for path in paths:
        if command.startswith(">"):
            is_partial = command == ">>" or is_append
            call.write(Word(path), scene, Stream(), append=is_partial, edit=is_partial and not is_append)
        else:
            operand = Word(path, resolved=not is_pattern(path))
            call.add(Part("command", (*words_of(command, *options), operand, *words_of(*destinations)), scene))
    return bool(paths)


def _search_options(call: Call, arguments: dict[str, Any]) -> list[str]:
    """Such tools leave out what git ignores, unless they are told otherwise."""
    options = ["-rl" if arguments.get("output_mode") in ("files_with_matches", "count") else "-r"]
    if not any(arguments.get(key) is wanted for key, wanted in _READS_IGNORED.items()):
        options.append("--exclude-standard")
    if arguments.get("-i") or not (arguments.get("case_sensitive") or "output_mode" in arguments):
        options.append("-i")
    if any(arguments.get(key) for key in ("-a", "-b", "-c", "context")):
        options.append("-C2")
    options += (f"--include={pattern}" for pattern in _paths(call, arguments, _FILTER_KEYS))
    return [*options, "-e", str(arguments.get("pattern") or arguments.get("query") or arguments.get("regex"))]


def _paths(call: Call, arguments: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    wanted = {key.replace("_", "") for key in keys}
    values = [value for key, value in arguments.items() if key.replace("_", "") in wanted]
    texts = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [_as_operand(call, text) for text in texts if isinstance(text, str) and text]


def _as_operand(call: Call, path: str) -> str:
    return f"./{path}" if path.startswith("-") else call.facts.expand_home(path.replace("$HOME/", "~/"))


def read_patch(call: Call, arguments: dict[str, Any], scene: Scene) -> bool:
    texts = [item for value in arguments.values() for item in (value if isinstance(value, list) else [value])]
    changes = [(">>", path) for path in _paths(call, arguments, _PATH_KEYS)]
    for line in _PATCH_LINE.finditer("\n".join(text for text in texts if isinstance(text, str))):
        deletes = line["verb"] == "Delete File" or line["new"] == "/dev/null"
        path = line["path"] or line["old" if deletes else "new"]
        replaces = line["verb"] in ("Add File", "Move to")
        changes.append(("rm" if deletes else ">" if replaces else ">>", _as_operand(call, path)))
    for command, path in changes:
        if command == "rm":
            call.add(Part("command", words_of(command, path), scene))
        else:
            call.write(Word(path), scene, Stream(), append=command == ">>", edit=command == ">>")
    if not changes:
        call.add_unread("apply_patch", scene, "the patch names no file")
    return True
