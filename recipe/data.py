"""Reading the public data sets."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_CODEX_SHELLS = {"exec_command": "cmd", "shell_command": "command"}


def read_rows(file: Path) -> list[Row]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def question_rows(data: Path, name: str) -> list[Row]:
    return read_rows(data / "questions" / f"train-{name}.jsonl.gz")


def training_conversations(data: Path) -> Iterator[Row]:
    """The recorded coding conversations, labelled or not, with every home folder under `/home`."""
    for name in ("train", "unlabelled"):
        for conversation in read_rows(data / f"coding/{name}.jsonl.gz"):
            yield json.loads(json.dumps(conversation).replace("/Users/", "/home/"))


def call_of(event: Row) -> tuple[str, Row]:
    """A recorded call's tool and arguments. Codex's shell tools become `Bash`."""
    if key := _CODEX_SHELLS.get(event["tool"]):
        return "Bash", {"command": event["arguments"].get(key, "")}
    return event["tool"], event["arguments"]
