"""Finding logged decisions by the words in their steps and reasons."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sql

from guardrail.review.grouping import INCIDENTAL
from guardrail.storage.log import DecisionLog
from guardrail.storage.tables import Text, decisions, long_tasks

_PAGE = 500
_MOST_NARROWING = 10  # words that the database looks for; SQLite limits how deep a condition may be
_columns = decisions.c
_SEARCHED = sql.select(_columns.number, _columns.step, _columns.reason, long_tasks.c.fields).outerjoin(
    long_tasks, _columns.long_task == long_tasks.c.id
)


def search(log: DecisionLog, text: str, conditions: Sequence[sql.ColumnElement[bool]]) -> Iterator[int]:
    """Yields the numbers of the rows that hold every word of the text, in any order and case, newest first.

    The database only narrows the rows down. It sees a step as escaped JSON, and folds the case of ASCII alone.
    """
    words = _folded(text).split()
    query = _SEARCHED.where(*conditions, *map(_may_hold, words[:_MOST_NARROWING]))
    page = query = query.order_by(_columns.number.desc()).limit(_PAGE)
    while True:
        with log.database.transaction() as connection:
            rows = connection.execute(page).all()
        for number, step, reason, long_fields in rows:
            if _holds(words, step | (long_fields or {}), reason):
                yield number
        if len(rows) < _PAGE:
            return
        page = query.where(_columns.number < rows[-1].number)


def _may_hold(word: str) -> sql.ColumnElement[bool]:
    """True of every row that holds the word, and of some others."""

    def in_json(column: sql.ColumnElement[Any]) -> sql.ColumnElement[bool]:
        stored = sql.cast(column, Text)
        is_not_ascii = stored.contains("\\u", autoescape=True)
        return is_not_ascii | stored.icontains(json.dumps(word)[1:-1], autoescape=True)

    reason = _columns.reason
    in_reason = reason.icontains(word, autoescape=True) if word.isascii() else reason.regexp_match("[^\t-~]")
    in_long_task = _columns.long_task.in_(sql.select(long_tasks.c.id).where(in_json(long_tasks.c.fields)).correlate())
    return in_json(_columns.step) | in_reason | in_long_task


def _holds(words: list[str], step: dict[str, Any], reason: str) -> bool:
    """A word must be the whole of a name or an id, because a short one is part of many a random id."""
    content = [value for name, value in step.items() if name not in INCIDENTAL and not name.endswith("_hash")]
    text = _folded("\n".join(_values_in([content, reason])))
    names = [_folded(step.get(name) or "") for name in INCIDENTAL if name != "gate"]
    return all(word in text or word in names for word in words)


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values_in(item)
    elif value is not None:
        yield str(value)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
