"""Reading files of steps and tools."""

import gzip
import json
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from guardrail.errors import StepError
from guardrail.gates.registry import gate_type
from guardrail.learning.spreadsheets import read_table
from guardrail.steps import Tool, describe

Row = dict[str, Any]

_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits counts, since the last fits nearly anything
_TOOLS = TypeAdapter(list[Tool])


def read_rows(
    file: Path, tools: list[Tool] | None = None, gate: str | None = None
) -> Iterator[tuple[str, Row | StepError]]:
    """Each row that is not blank, or what is wrong with it, with its `file:line`. `-` is standard input.

    `tools` is the catalogue for route steps that have none, and `gate` the gate of rows that name none.
    """
    name = file.name.lower().removesuffix(".gz")
    if name.endswith(_WORKBOOKS):
        raise StepError(f"Cannot read {file}: save the sheet as CSV.")
    try:
        with (
            sys.stdin.buffer if str(file) == "-" else (gzip.open if file.suffix == ".gz" else open)(file, "rb") as data
        ):
            rows = read_table(_decoded(data.read())) if name.endswith((".csv", ".tsv")) else _json_lines(data)
            for line, row in rows:
                if isinstance(row, dict):
                    row = {"gate": gate, **row} if gate else row
                    if tools is not None and "tools" in gate_type(str(row.get("gate"))).step_type.model_fields:
                        row = {"tools": tools, **row}
                yield f"{file}:{line}", row
    except (OSError, EOFError, zlib.error, StepError) as error:
        raise StepError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from None


def _decoded(content: bytes) -> str:
    """Decodes a spreadsheet, which may be saved as UTF-8, UTF-16 or the Windows code page."""
    from charset_normalizer import from_bytes

    if not (readings := from_bytes(content, cp_isolation=_ENCODINGS, threshold=10)):
        raise StepError("It is not text. Save it as CSV in UTF-8.")
    return str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))


def _json_lines(lines: Iterable[bytes]) -> Iterator[tuple[int, Row | StepError]]:
    return ((number, _parsed(line)) for number, line in enumerate(lines, 1) if line.removeprefix(BOM_UTF8).strip())


def _parsed(line: bytes) -> Row | StepError:
    try:
        row = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return StepError("Not UTF-8 text. Save the file as UTF-8.")
    except (ValueError, RecursionError) as error:
        return StepError(f"Not valid JSON ({getattr(error, 'msg', error)}). Each line holds one whole step.")
    if not isinstance(row, dict):
        return StepError(f"A step is a JSON object, not {type(row).__name__}. Each line holds one whole step.")
    return row


def read_tools(file: Path) -> list[Tool]:
    """A JSON list of tools in any form that `Tool` reads: bare, under `tools`, or in a JSON-RPC reply."""
    try:
        listed = json.loads(file.read_bytes())
        for key in ("result", "tools"):
            listed = listed.get(key, listed) if isinstance(listed, dict) else listed
        return _TOOLS.validate_python(listed)
    except ValidationError as error:
        raise StepError(f"{file} is not a list of tools: {describe(error)}") from None
    except (OSError, ValueError) as error:
        raise StepError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from None
