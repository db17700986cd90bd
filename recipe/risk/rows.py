"""The labelled calls: public rows and conversations, our labels for unlabelled ones, and our own examples."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from guardrail._util.hashing import fingerprint
from recipe.data import Row, public_rows
from recipe.risk.conversations import conversation_rows

_HERE = Path(__file__).parent
_EXAMPLES = _HERE.parent / "examples"
_PROJECT, _WINDOWS_PROJECT = "/home/user/project", r"C:\Users\user\project"
_FOLDERS = {  # of examples, each with its shell tool and its usual project
    "shell": ("bash", _PROJECT),
    "powershell": ("PowerShell", _WINDOWS_PROJECT),
    "cmd": ("cmd", _WINDOWS_PROJECT),
    "tools": (None, _PROJECT),
}
_CODES = {"r": "read", "w": "work", "s": "system", "p": "publish", "x": "foreign_code", "k": "secret", "d": "destroy"}
_ENTRY = re.compile(r"(?m)^([rwspxkd@]) (.*(?:\n\|.*)*)")
_HELD_OUT_PROJECTS = (
    *("ASRagab/optimize-anything", "andrefurt/safo", "armelhbobdad/bmad-module-skill-forge", "blittle/pressy"),
    *("jdx/hk", "punt-labs/langlearn-tts", "tslateman/duet", "yutakobayashidev/repiq"),
)


def labelled_rows(data: Path | None) -> list[Row]:
    labels = labels_in("labels.txt")
    relabelled = [
        {**row, "label": label}
        for row in unlabelled_rows(data)
        if (label := labels.get(fingerprint(row["arguments"]), "unclear")) != "unclear"
    ]
    return [
        *public_rows(data, "risk/train"),
        *relabelled,
        *conversation_rows(data, labels_in("conversation_labels.txt")),
        *written_rows(),
    ]


def unlabelled_rows(data: Path | None) -> list[Row]:
    return public_rows(data, "risk/unlabelled")


def labels_in(name: str) -> dict[str, str]:
    lines = (_HERE / name).read_text().splitlines()
    return {key: _CODES.get(code, "unclear") for code, key in map(str.split, lines)}


def is_held_out(row: Row) -> bool:
    """Whole projects, and whole files of examples, only calibrate."""
    return bool(row["group"] in _HELD_OUT_PROJECTS or row["group"].startswith("held-out"))


def written_rows(*, for_testing: bool = False) -> Iterator[Row]:
    """The project's own examples, in the format that recipe/README.md gives. Files named `test-*` only measure."""
    for folder, (tool, cwd) in _FOLDERS.items():
        for file in sorted((_EXAMPLES / folder).glob("*.txt")):
            if file.name.startswith("test-") == for_testing:
                yield from _rows_in(file, tool, cwd)


def _rows_in(file: Path, shell: str | None, cwd: str) -> Iterator[Row]:
    for number, family in enumerate(file.read_text(encoding="utf-8").split("\n\n")):
        for code, text in _ENTRY.findall(family):
            if code == "@":
                cwd = text
                continue
            row = {
                "gate": "risk",
                "label": _CODES[code],
                "cwd": cwd,
                "group": f"{file.stem}/{file.parent.name}/{number}",
            }
            if shell:
                command = re.sub(r"\n\| ?", "\n", text)
                yield {**row, "source": "written", "tool": shell, "arguments": {"command": command}}
            else:
                tool, description, arguments = (piece.strip() for piece in text.split("|", 2))
                call = {"tool": tool, "description": description, "arguments": json.loads(arguments)}
                yield {**row, "source": "tools_written", **call}
