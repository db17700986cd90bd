"""Reading files of steps and tools."""

import gzip
import json
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from guardrail.errors import StepError
from guardrail.steps import Tool, describe

_TOOLS = TypeAdapter(list[Tool])


def numbered_lines(file: Path) -> Iterator[tuple[str, bytes]]:
    """Each line that is not blank, with its `file:line`. `-` is standard input."""
    try:
        with (
            sys.stdin.buffer if str(file) == "-" else (gzip.open if file.suffix == ".gz" else open)(file, "rb") as lines
        ):
            yield from ((f"{file}:{number}", line) for number, line in enumerate(lines, 1) if line.strip())
    except (OSError, EOFError, zlib.error) as error:
        raise StepError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from None


def parse_row(line: bytes, tools: list[Tool] | None = None) -> dict[str, Any]:
    """`tools` is the catalogue for route steps that have none."""
    try:
        row = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise StepError("Not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise StepError(f"Not valid JSON ({getattr(error, 'msg', error)}). Each line holds one whole step.") from None
    if not isinstance(row, dict):
        raise StepError(f"A step is a JSON object, not {type(row).__name__}. Each line holds one whole step.")
    return {"tools": tools, **row} if tools is not None and row.get("gate") == "route" else row


def read_tools(file: Path) -> list[Tool]:
    """A JSON list of tools in our own, OpenAI's, Anthropic's or MCP's form, bare or under `tools`."""
    try:
        listed = json.loads(file.read_bytes())
        listed = listed.get("tools", listed) if isinstance(listed, dict) else listed
        return _TOOLS.validate_python(listed)
    except ValidationError as error:
        raise StepError(f"{file} is not a list of tools: {describe(error)}") from None
    except (OSError, ValueError) as error:
        raise StepError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from None
