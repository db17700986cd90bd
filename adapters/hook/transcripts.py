"""The tool calls in Claude Code's transcripts, as risk steps for `guardrail replay`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from guardrail.adapters.hook.events import DESCRIPTIONS, is_from_the_user
from guardrail.adapters.hook.hosts import CLAUDE, NOTE_TOOLS
from guardrail.errors import StepError
from guardrail.learning.files import read_rows
from guardrail.policy.conditions import wildcard

_OPENING_ENTRIES = 50  # summaries and snapshots may come before the first that names its session


def read_steps(path: Path | None) -> Iterator[dict[str, Any]] | None:
    """None unless the path is a transcript or a folder with some. Without a path, all of the user's."""
    place = path or CLAUDE.user_folder() / "projects"
    files = [file for file in (sorted(place.rglob("*.jsonl")) if place.is_dir() else [place]) if _is_transcript(file)]
    if path and not files:
        return None
    seen: set[str] = set()  # a resumed session repeats the calls of the one before it
    return (step for file in files for step in _steps(file, seen))


def _is_transcript(file: Path) -> bool:
    opening = islice(_entries(file), _OPENING_ENTRIES) if file.is_file() else ()  # a pipe can be read only once
    return any("sessionId" in entry and "type" in entry and "gate" not in entry for entry in opening)


def _entries(file: Path) -> Iterator[dict[str, Any]]:
    with suppress(StepError):
        yield from (row for _, row in read_rows(file) if isinstance(row, dict))


def _steps(file: Path, seen: set[str]) -> Iterator[dict[str, Any]]:
    project = task = None
    for entry in _entries(file):
        cwd, blocks = _text(entry, "cwd"), _blocks(entry)
        project = project or cwd
        if entry.get("type") == "user" and not (entry.get("isMeta") or entry.get("isCompactSummary")):
            prompt = "\n".join(filter(None, (_text(block, "text") for block in blocks)))
            task = prompt if prompt and is_from_the_user(prompt) else task
        for block in blocks:
            match block:
                case {"type": "tool_use", "id": str(call_id), "name": str(tool), "input": dict(arguments)}:
                    if tool and call_id not in seen and not _is_always_allowed(tool, arguments):
                        seen.add(call_id)
                        yield {
                            "gate": "risk",
                            "tool": tool,
                            "arguments": arguments,
                            "description": DESCRIPTIONS.get(tool),
                            "cwd": cwd,
                            "project": project,
                            "task": task,
                            "conversation": _text(entry, "sessionId") or file.stem,
                            "call_id": call_id,
                        }


def _is_always_allowed(tool: str, arguments: dict[str, Any]) -> bool:
    """By the rules that the hook adds, which a replay's policy lacks."""
    if tool in NOTE_TOOLS and (path := _text(arguments, "file_path")):
        return any(wildcard(pattern, path, strict=True) for pattern in CLAUDE.note_patterns())
    return tool in CLAUDE.own_tools


def _blocks(entry: dict[str, Any]) -> list[dict[str, Any]]:
    match entry.get("message"):
        case {"content": str(text)}:
            return [{"type": "text", "text": text}]
        case {"content": list(blocks)}:
            return [block for block in blocks if isinstance(block, dict)]
    return []


def _text(fields: dict[str, Any], key: str) -> str | None:
    return value if isinstance(value := fields.get(key), str) else None
