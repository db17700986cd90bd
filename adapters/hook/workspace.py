"""The places that a host's settings add to the project: additional folders, and the agent's own notes."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from guardrail.adapters.hook.hosts.base import Host, Json
from guardrail.calls.files import from_system
from guardrail.calls.git import Repository, root_of
from guardrail.calls.places import Unreadable


def additional_folders(host: Host, project: Path) -> list[str]:
    """Returns the folders that the user's settings add, and those of project settings that git does not track."""
    users = [host.user_folder() / name for name in host.workspace_files[:1]]
    folders = []
    for file in [*users, *(host.project_folder(project) / name for name in host.workspace_files)]:
        listed: Any = _read(file)
        for key in host.workspace_key:
            listed = listed.get(key) if isinstance(listed, dict) else None
        if listed and isinstance(listed, list) and (file in users or _is_untracked(file.resolve())):
            folders += [os.path.abspath(project / os.path.expanduser(text)) for text in listed if isinstance(text, str)]
    return folders


def note_patterns(host: Host) -> list[str]:
    return host.note_patterns(_read(host.settings_file()))


def _read(file: Path) -> Json:
    """Settings that cannot be read add nothing."""
    try:
        text = file.read_text("utf-8-sig") if file.is_file() else ""
        settings = text and (tomllib.loads(text) if file.suffix == ".toml" else json.loads(text))
    except (OSError, ValueError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) else {}


def _is_untracked(file: Path) -> bool:
    """False where git cannot tell, as in an unpacked archive."""
    try:
        root = root_of(from_system(file.parent))
        return root is not None and not Repository(root).is_tracked(from_system(file))
    except Unreadable:
        return False
