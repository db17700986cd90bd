"""The tool calls in coding agents' transcripts, as risk steps for `guardrail replay`."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import zstandard

from guardrail._util.hashing import fingerprint
from guardrail.adapters.hook.hosts import HOSTS
from guardrail.adapters.hook.hosts.base import Host, Json, text_in
from guardrail.adapters.hook.workspace import note_patterns
from guardrail.policy.patterns import wildcard

_OPENING_ENTRIES = 50  # summaries and snapshots may come before the first that names its session
_SUFFIXES = (".jsonl", ".jsonl.zst", ".json")
_OPENERS: dict[str, Any] = {".zst": zstandard.open, ".gz": gzip.open}
_DAMAGE = (OSError, EOFError, zlib.error, zstandard.ZstdError)


def read_steps(path: Path | None) -> Iterator[Json] | None:
    """Reads a transcript, a folder of them, or by default all of the user's. Returns None if `path` has none."""
    places = [path] if path else [at for host in HOSTS.values() for at in host.transcript_folders()]
    found = [(host, file) for place in places for file in _files(place) if (host := _writer_of(file))]
    seen: set[str] = set()  # a resumed session repeats the calls of the one before it
    return (step for host, file in found for step in _steps(host, file, seen)) if found or not path else None


def _files(place: Path) -> list[Path]:
    files = sorted(file for file in place.rglob("*") if file.name.endswith(_SUFFIXES)) if place.is_dir() else [place]
    return [file for file in files if file.is_file()]  # a pipe can be read only once


def _writer_of(file: Path) -> Host | None:
    opening = [entry for entry in islice(_entries(file), _OPENING_ENTRIES) if "gate" not in entry]  # not an export
    return next((host for host in HOSTS.values() if any(map(host.marks_transcript, opening))), None)


def _entries(file: Path) -> Iterator[Json]:
    """Each line's object, or the one object of a `.json` file. What is damaged is left out."""
    opener: Callable[..., TextIO] = _OPENERS.get(file.suffix, open)
    with suppress(*_DAMAGE), opener(file, "rt", encoding="utf-8-sig", errors="replace") as content:
        for text in [content.read()] if file.suffix == ".json" else content:
            with suppress(ValueError, RecursionError):
                if isinstance(entry := json.loads(text), dict):
                    yield entry


def _steps(host: Host, file: Path, seen: set[str]) -> Iterator[Json]:
    """Leaves out what the host's own rules allow, since one policy judges the transcripts of every host."""
    notes = note_patterns(host)
    for call in host.recorded_calls(_entries(file), file):
        tool, arguments = call["tool"], host.with_defaults(call["tool"], call["arguments"])
        written = (text_in(arguments, "file_path") or "").replace("\\", "/")
        is_note = any(wildcard(pattern, written, strict=True) for pattern in notes)
        is_own = any(wildcard(pattern, tool, strict=True) for pattern in host.own_tools)
        if not (is_own or is_note or (key := fingerprint([call["call_id"], arguments])) in seen):
            seen.add(key)
            described = {"arguments": arguments, "description": host.describe(tool, arguments)}
            yield {"gate": "risk", **call, **described, "conversation": call["conversation"] or file.stem}
