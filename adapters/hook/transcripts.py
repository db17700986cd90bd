"""The tool calls in coding agents' transcripts, as risk steps for `guardrail replay`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from guardrail.adapters.hook.hosts import HOSTS
from guardrail.adapters.hook.hosts.base import Host, Json, text_in
from guardrail.adapters.hook.workspace import note_patterns
from guardrail.errors import StepError
from guardrail.learning.files import read_rows
from guardrail.policy.patterns import wildcard

_OPENING_ENTRIES = 50  # summaries and snapshots may come before the first that names its session


def read_steps(path: Path | None) -> Iterator[Json] | None:
    """None unless the path is a transcript or a folder with some. Without a path, all of the user's."""
    places = {host: path or host.user_folder() / host.transcripts for host in HOSTS.values() if host.transcripts}
    found = [
        (host, file)
        for host, place in places.items()
        for file in (sorted(place.rglob("*.jsonl")) if place.is_dir() else [place])
        if file.is_file() and host.is_transcript(islice(_entries(file), _OPENING_ENTRIES))  # a pipe is read only once
    ]
    seen: set[str] = set()  # a resumed session repeats the calls of the one before it
    return (step for host, file in found for step in _steps(host, file, seen)) if found or not path else None


def _entries(file: Path) -> Iterator[Json]:
    with suppress(StepError):
        yield from (row for _, row in read_rows(file) if isinstance(row, dict))


def _steps(host: Host, file: Path, seen: set[str]) -> Iterator[Json]:
    """Leaves out what the hook's own rules allow, since a replay's policy lacks them."""
    notes = note_patterns(host)
    for call in host.recorded_calls(_entries(file)):
        tool, arguments = call["tool"], host.with_defaults(call["tool"], call["arguments"])
        is_note = any(wildcard(pattern, text_in(arguments, "file_path") or "", strict=True) for pattern in notes)
        if not (call["call_id"] in seen or tool in host.own_tools or is_note):
            seen.add(call["call_id"])
            described = {"arguments": arguments, "description": host.describe(tool, arguments)}
            yield {"gate": "risk", **call, **described, "conversation": call["conversation"] or file.stem}
