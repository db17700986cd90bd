"""Adding the hook to a host's settings, and taking it out again."""

import codecs
import json
import math
import os
import re
import shutil
import sysconfig
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guardrail._util.files import replace_file
from guardrail.adapters.hook.invocation import Invocation
from guardrail.errors import GuardrailError

if TYPE_CHECKING:
    from guardrail.adapters.hook.hosts.base import Host

_SPARE_SECONDS = 7  # between the hook's deadline and the host's, for a slow start of Python
Settings = dict[str, Any]


def install(host: "Host", file: Path, options: list[str], timeout: float) -> bool:
    """Replaces an earlier installation. Returns whether the file has changed."""
    words = [_executable(), "hook", "--host", host.name, *options]
    before = read(file)
    hooks = _without_ours(before).get("hooks", {})
    for event, moment in host.events.items():
        entry = host.entry(words, math.ceil(timeout) + _SPARE_SECONDS, moment)
        matcher = {"matcher": "*"} if moment.startswith("tool") else {}
        hooks[event] = [*hooks.get(event, []), {**matcher, "hooks": [entry]}]
    return _save(file, before, {**before, "hooks": hooks})


def uninstall(file: Path) -> bool:
    before = read(file)
    return _save(file, before, _without_ours(before))


def installed(file: Path) -> dict[str, Invocation]:
    """Returns our hook's command for each event that has it."""
    hooks = [(event, hook) for event, groups in _events(read(file)).items() for g in groups for hook in _hooks(g)]
    return {event: ours for event, hook in hooks if (ours := Invocation.in_settings(hook))}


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
    """Returns the settings without our hook, and without any group or event that held nothing else."""
    hooks = dict(settings.get("hooks", {}))
    for event, groups in _events(settings).items():
        kept = []
        for group in groups:
            for ours in filter(None, map(Invocation.in_settings, _hooks(group))):
                if ours.does_more:
                    raise GuardrailError(f"`{ours}` runs more than the hook. Take it out of the settings by hand.")
            others = [hook for hook in _hooks(group) if not Invocation.in_settings(hook)]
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> Settings:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is repeated")
    return dict(pairs)


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _save(file: Path, before: Settings, after: Settings) -> bool:
    """Keeps the file's indentation and line ends."""
    if after == before:
        return False
    old = _content(file)
    indent = found[1].decode() if (found := re.search(rb'\n([ \t]+)"', old)) else 2
    text = json.dumps(after, indent=indent, ensure_ascii=False) + "\n"
    new = text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode(errors="backslashreplace")
    replace_file(file, new)
    return True


def _executable() -> str:
    """Returns the full path of `guardrail`, since a host's PATH may lack this environment."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    name = "guardrail" + sysconfig.get_config_var("EXE")
    found = (shutil.which(os.path.join(folder, name)) for folder in folders)  # Windows would try this folder first
    if not (executable := next(filter(None, found), None)):
        raise GuardrailError("The `guardrail` executable is not on PATH, so a host could not start it.")
    return os.path.abspath(executable)
