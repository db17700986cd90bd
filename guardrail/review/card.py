"""All that a person needs to see to label one group."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sql

from guardrail._util.text import as_text
from guardrail.gates.registry import gate_type
from guardrail.gates.risk.findings import Finding
from guardrail.guard import Guard
from guardrail.review.grouping import INCIDENTAL, Group, is_withheld, recorded_call
from guardrail.review.labels import Label, question_of, rows_by_id
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.tables import decisions

_KEYS = "123456789"
_NOT_STORED = "[not stored: the model was sure, so the log kept only a hash]"
_NEIGHBOURS = 2  # on each side


@dataclass(frozen=True)
class Choice:
    name: str
    label: Label
    meaning: str
    chance: float | None
    key: str | None  # None for one that only the picker offers


@dataclass(frozen=True)
class Member:
    """The rows of a group that have the same subject and folder."""

    text: str
    folder: str | None
    ids: list[str]


@dataclass(frozen=True)
class Card:
    group: Group
    subject: dict[str, str]  # the fields of the step that the question is about
    setting: dict[str, list[str]]  # the other fields, each with every value that it has in the group
    members: list[Member]
    is_withheld: bool
    question: str
    choices: list[Choice]
    takes_several: bool
    findings: Sequence[Finding]  # each part of a call, as the guard reads it today
    conversation: list[Row]  # the step among its neighbours, oldest first


def card(log: DecisionLog, guard: Guard, ids: Sequence[str]) -> Card:
    group = Group(rows_by_id(log, ids))
    row = group.lead
    findings: Sequence[Finding] = ()
    question = question_of(log, guard.policy, row)
    gate = guard.gates[row["gate"]]
    if gate.has_parts:
        with suppress(ValueError):
            findings = guard.rehearse(*recorded_call(row["step"], row["facts"])).findings
    return Card(
        group,
        fields_of(row["step"])[0],
        _setting(group),
        _members(group),
        is_withheld(row["step"]),
        question.wording,
        _choices(row, question.descriptions, gate.takes_several),
        gate.takes_several,
        findings,
        _conversation(log, row),
    )


def fields_of(step: Row) -> tuple[dict[str, str], dict[str, str]]:
    """The step's subject, with each argument apart, and its setting."""
    subject: dict[str, str] = {}
    setting: dict[str, str] = {}
    for name, value in step.items():
        if name == "arguments" and isinstance(value, dict):
            subject |= {f"{step.get('tool')} · {key}": as_text(item) for key, item in value.items()}
            subject |= {} if value else {"tool": as_text(step.get("tool"))}
        elif name in ("arguments", gate_type(str(step.get("gate"))).subject):
            subject[name] = _NOT_STORED if f"{name}_hash" in step else as_text(value)
        elif name not in (*INCIDENTAL, "tool") and not name.endswith("_hash"):
            setting[name] = as_text(value)
    return subject, setting


def _setting(group: Group) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for row in group.rows:
        for name, text in fields_of(row["step"])[1].items():
            values.setdefault(name, []).append(text)
    return {name: list(dict.fromkeys(texts)) for name, texts in values.items()}


def _members(group: Group) -> list[Member]:
    ids: dict[tuple[str, str | None], list[str]] = {}
    for row in group.rows:
        subject, setting = fields_of(row["step"])
        ids.setdefault(("\n".join(subject.values()), setting.get("cwd")), []).append(row["id"])
    return [Member(text, folder, alike) for (text, folder), alike in ids.items()]


def _choices(row: Row, meanings: dict[str, str], several: bool) -> list[Choice]:
    """Up to nine answers have the same keys on every card. Of more, the judge's and the likeliest get the keys."""
    chances, answers = row["probabilities"] or {}, list(meanings)
    none = [Choice("no tool", [], "", chances.get(answers.pop()), "0")] if several else []
    if len(answers) > len(_KEYS):
        suggested = row["label"] if isinstance(row["label"], list) else [row["label"]]
        answers.sort(key=lambda answer: (answer not in suggested, -chances.get(answer, 0)))
    keys = _keys(answers, _KEYS if several else f"0{_KEYS}")
    return [Choice(a, [a] if several else a, meanings[a], chances.get(a), keys.get(a)) for a in answers] + none


def _keys(answers: list[str], digits: str) -> dict[str, str]:
    """An answer that is itself one of the digits, such as a score's level, gets that key."""
    keys = {digit: digit for digit in digits if digit in answers}
    free = (key for key in _KEYS if key not in keys)
    return keys | dict(zip((answer for answer in answers if answer not in keys), free, strict=False))


def _conversation(log: DecisionLog, row: Row) -> list[Row]:
    if row["conversation"] is None:
        return []
    number = decisions.c.number
    same = sql.select(number).where(decisions.c.conversation == row["conversation"])
    before = same.where(number <= row["number"]).order_by(number.desc()).limit(_NEIGHBOURS + 1)
    after = same.where(number > row["number"]).order_by(number).limit(_NEIGHBOURS)
    return [*reversed(log.stored(number.in_(before))), *reversed(log.stored(number.in_(after)))]
