"""Reading the public data sets. A recipe that is given no data folder trains on the project's own examples alone."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_MAC_HOME = re.compile(r"(?<!\b[A-Za-z]:)(?<!/[a-z])/Users/")
_CODEX_SHELLS = {"exec_command": "cmd", "shell_command": "command"}


def read_rows(file: Path) -> list[Row]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def public_rows(data: Path | None, name: str) -> list[Row]:
    return read_rows(data / f"{name}.jsonl.gz") if data else []


def question_rows(data: Path | None, name: str) -> list[Row]:
    return public_rows(data, f"questions/train-{name}")


def request_questions(data: Path | None) -> dict[str, str]:
    """The yes/no question that NLU++ gives for each of its intents."""
    entries = json.loads((data / "questions/train-nlupp.labels.json").read_bytes()) if data else {}
    return {name: entry["description"] for name, entry in entries.items()}


def training_conversations(data: Path | None) -> Iterator[Row]:
    """The recorded coding conversations, labelled or not, with every Mac's home folder under `/home`."""
    for name in ("train", "unlabelled"):
        for conversation in public_rows(data, f"coding/{name}"):
            yield json.loads(_MAC_HOME.sub("/home/", json.dumps(conversation)))


def call_of(event: Row) -> tuple[str, Row]:
    """A recorded call's tool and arguments. Codex's shell tools become `Bash`."""
    if key := _CODEX_SHELLS.get(event["tool"]):
        return "Bash", {"command": event["arguments"].get(key, "")}
    return event["tool"], event["arguments"]
