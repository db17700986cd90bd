"""Adding the hook to a host's settings, and taking it out again."""

import codecs
import json
import math
import os
import re
import shlex
import shutil
import sysconfig
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guardrail.adapters.hook.client import parse_options
from guardrail.errors import GuardrailError

if TYPE_CHECKING:
    from guardrail.adapters.hook.hosts.base import Host

_OR_BLOCK = " || exit 2"  # hosts run the call if a hook ends with another code, as after a crash
_SPARE_SECONDS = 7  # between the hook's deadline and the host's, for a slow start of Python
Settings = dict[str, Any]


def install(host: "Host", file: Path, options: list[str], timeout: float) -> bool:
    """Replaces an earlier installation. Returns whether the file has changed."""
    command = shlex.join([_executable(), "hook", "--host", host.name, *options])
    before = read(file)
    hooks = _without_ours(before).get("hooks", {})
    for event, moment in host.events.items():
        line = command + _OR_BLOCK if moment == "tool_call" else command
        entry = host.entry(line, math.ceil(timeout) + _SPARE_SECONDS, moment)
        matcher = {"matcher": "*"} if moment.startswith("tool") else {}
        hooks[event] = [*hooks.get(event, []), {**matcher, "hooks": [entry]}]
    return _save(file, before, {**before, "hooks": hooks})


def uninstall(file: Path) -> bool:
    before = read(file)
    return _save(file, before, _without_ours(before))


def installed(file: Path) -> dict[str, str]:
    """Our command, by event."""
    groups = [(event, group) for event, listed in _events(read(file)).items() for group in listed]
    return {event: hook["command"] for event, group in groups for hook in _hooks(group) if _is_ours(hook)}


def options_in(command: str) -> dict[str, str]:
    try:
        options = parse_options(shlex.split(command.partition(" hook ")[2].partition("||")[0]))
    except ValueError:  # an open quote, which `doctor` reports
        options = None
    return {name: str(value) for name, value in (options or {}).items()}


def read(file: Path) -> Settings:
    try:
        content = _content(file).removeprefix(codecs.BOM_UTF8)
        settings = json.loads(content.decode().strip() or "{}", object_pairs_hook=_without_repeats)
        if not isinstance(settings, dict) or not isinstance(settings.get("hooks", {}), dict):
            raise ValueError("it and its `hooks` must be objects")
        if any(
            not isinstance(groups, list) for event, groups in settings.get("hooks", {}).items() if event[:1].isupper()
        ):
            raise ValueError("each event under `hooks` must have a list")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise GuardrailError(f"Cannot read {file} as plain JSON, so it is left as it is: {cause}") from None
    return settings


def _without_ours(settings: Settings) -> Settings:
    """Only what held nothing but our hook goes with it."""
    hooks = dict(settings.get("hooks", {}))
    for event, groups in _events(settings).items():
        kept = []
        for group in groups:
            for command in (hook["command"] for hook in _hooks(group) if _is_ours(hook)):
                if any(not word.strip(";&|") for word in _words(command.removesuffix(_OR_BLOCK))):
                    raise GuardrailError(f"`{command}` runs more than the hook. Take it out of the settings by hand.")
            others = [hook for hook in _hooks(group) if not _is_ours(hook)]
            if others == _hooks(group):
                kept.append(group)
            elif others:
                kept.append({**group, "hooks": others})
        hooks[event] = kept
        if groups and not kept:
            del hooks[event]
    if hooks or settings.get("hooks") == {}:
        return {**settings, "hooks": hooks}
    return {key: value for key, value in settings.items() if key != "hooks"}


def _events(settings: Settings) -> dict[str, list[Any]]:
    return {event: groups for event, groups in settings.get("hooks", {}).items() if isinstance(groups, list)}


def _hooks(group: Any) -> list[Any]:
    return group["hooks"] if isinstance(group, dict) and isinstance(group.get("hooks"), list) else []


def _is_ours(hook: Any) -> bool:
    words = _words(str(hook.get("command"))) if isinstance(hook, dict) else []
    return ("guardrail", "hook") in pairwise(map(os.path.basename, words))


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command.strip().replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # an open quote
        return []


def _without_repeats(pairs: list[tuple[str, Any]]) -> Settings:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is repeated")
    return dict(pairs)


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _save(file: Path, before: Settings, after: Settings) -> bool:
    """Whole or not at all, through any link, and with the file's own permissions, indentation and line ends."""
    if after == before:
        return False
    target, old = file.resolve(), _content(file)
    indent = found[1].decode() if (found := re.search(rb'\n([ \t]+)"', old)) else 2
    text = json.dumps(after, indent=indent, ensure_ascii=False) + "\n"
    new = text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode(errors="backslashreplace")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            (draft := Path(scratch, target.name)).write_bytes(new)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise GuardrailError(f"Cannot write {file}: {error.strerror}") from None
    return True


def _executable() -> str:
    """By its full path, since a host's PATH may lack this environment."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    if not (found := shutil.which("guardrail", path=os.pathsep.join(folders))):
        raise GuardrailError("The `guardrail` executable is not on PATH, so a host could not start it.")
    return os.path.abspath(found)
