"""Steps as CSV: reading what spreadsheets save, and writing what is safe to open in one."""

import csv
import io
import json
import re
from codecs import StreamWriter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from guardrail._util.text import as_text, brief
from guardrail.errors import StepError

Row = dict[str, Any]

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20  # that may stand above the headings
_JSON_COLUMNS = frozenset(["step", "arguments", "tools", "history", "context", "facts"])
_STEP_COLUMNS = _JSON_COLUMNS | set(
    "label labelled_by gate agent conversation call_id state command tool description cwd project task request "
    "result exit_code message last_result".split()
)
_TEXT_COLUMNS = ("state", "text", "message", "request")  # what a policy's own gate reads, first choice first
_STARTS_A_FORMULA = re.compile(r"'*\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|'*[\t\r\n]")
_EXPORTED = ("time", "gate", "agent", "conversation", "action", "decided_by", "answer", "label", "labelled_by")

csv.field_size_limit(max(csv.field_size_limit(), 10_000_000))


def read_table(text: str) -> Iterator[tuple[int, Row | StepError]]:
    """Each row that is not blank, with the line on which it starts."""
    delimiter, last_heading_line, names = _layout(text)
    lines = islice(io.StringIO(text, newline=""), last_heading_line, None)
    records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = last_heading_line + records.line_num + 1
        try:
            if (cells := next(records, None)) is None:
                return
            if any(map(str.strip, cells)) and _names(cells) != names:
                yield line, _row(names, cells)
        except csv.Error as error:
            yield line, StepError(f"Not valid CSV ({error}). Is a quote left open?")
        except StepError as error:
            yield line, error


def write_table(rows: Iterable[Row], output: StreamWriter) -> None:
    """Log rows. `step` holds all that `train` needs, so a person can fill in `label` and hand the file back."""
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    output.write("\N{BYTE ORDER MARK}")  # or Excel takes it for another encoding
    writer.writerow([*_EXPORTED, "summary", "reason", "step"])
    for row in rows:
        flat = row["verdict"] | row
        step = row | {"verdict": {name: flat[name] for name in ("id", "random", "model", "confident")}}
        cells = [*(flat.get(name) for name in _EXPORTED), brief(row), flat["reason"], step]
        texts = ("" if cell is None else as_text(cell) for cell in cells)
        writer.writerow(f"'{text}" if _STARTS_A_FORMULA.match(text) else text for text in texts)


def _layout(text: str) -> tuple[str, int, list[str]]:
    """The delimiter, and the line and names of the headings: the first row with most names of a step's fields."""
    best: tuple[tuple[bool, int], str, int, list[str]] = ((False, 0), ",", 0, [])
    for delimiter in _DELIMITERS:
        records = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=delimiter, skipinitialspace=True)
        for names in map(_names, islice(records, _TITLE_ROWS)):
            if (merit := ("label" in names, len({*_STEP_COLUMNS, *_TEXT_COLUMNS}.intersection(names)))) > best[0]:
                best = merit, delimiter, records.line_num, names
    if not (names := best[3]):
        raise StepError("No row of headings was found. Name the columns, such as `state` and `label`.")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise StepError(f"Two columns are called `{repeated[0]}`.")
    return best[1:]


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _row(names: list[str], cells: list[str]) -> Row:
    if any(map(str.strip, cells[len(names) :])):
        raise StepError(f"It has {len(cells)} cells under {len(names)} headings. Put quotes around text with commas.")
    row: Row = {}
    for name, cell in zip(names, cells, strict=False):
        if name and (cell := cell.strip()):
            row[name] = cell[1:] if cell.startswith("'") and _STARTS_A_FORMULA.match(cell) else cell
    for name in _JSON_COLUMNS.intersection(row):
        try:
            row[name] = json.loads(row[name])
        except (ValueError, RecursionError):
            raise StepError(f"The cell under `{name}` is not valid JSON.") from None
    if isinstance(step := row.get("step"), dict):  # an export, in which a changed label is a person's
        is_unchanged = row.get("label", "").casefold() == as_text(step.get("label")).casefold()
        return step if is_unchanged else step | {"label": row.get("label"), "labelled_by": None}
    if "command" in row:
        return {"gate": "risk", "tool": "bash", "arguments": {"command": row["command"]}} | row
    others = [name for name in names if name and name not in _STEP_COLUMNS and name != "id"]
    text_column = next((name for name in _TEXT_COLUMNS if name in names), others[0] if len(others) == 1 else None)
    empty = {name: "" for name in ("result", "task") if name in names}
    return empty | ({"state": row[text_column]} if text_column in row else {}) | row
