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
_NEIGHBOURS = 2  # on each side


@dataclass(frozen=True)
class Choice:
    name: str
    label: Label
    meaning: str
    chance: float | None
    key: str | None  # None for one that only the picker offers


@dataclass(frozen=True)
class Card:
    group: Group
    subject: dict[str, str]  # the fields of the step that the question is about
    setting: dict[str, str]  # its other fields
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
    subject, setting = fields_of(row["step"])
    return Card(
        group,
        subject,
        setting,
        is_withheld(row["step"]),
        as_text(question.instructions or "Which answer fits?"),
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
            subject[name] = as_text(value)
        elif name not in (*INCIDENTAL, "tool"):
            setting[name] = as_text(value)
    return subject, setting


def _choices(row: Row, meanings: dict[str, str], several: bool) -> list[Choice]:
    """A few answers keep their keys from row to row. Of many, the judge's and the likeliest get them."""
    chances, answers = row["probabilities"] or {}, list(meanings)
    none = [Choice("no tool", [], "", chances.get(answers.pop()), "0")] if several else []
    if len(answers) > len(_KEYS):
        suggested = row["label"] if isinstance(row["label"], list) else [row["label"]]
        answers.sort(key=lambda answer: (answer not in suggested, -chances.get(answer, 0)))
    keys = dict(zip(answers, _KEYS, strict=False))
    return [Choice(a, [a] if several else a, meanings[a], chances.get(a), keys.get(a)) for a in answers] + none


def _conversation(log: DecisionLog, row: Row) -> list[Row]:
    if row["conversation"] is None:
        return []
    number = decisions.c.number
    same = sql.select(number).where(decisions.c.conversation == row["conversation"])
    before = same.where(number <= row["number"]).order_by(number.desc()).limit(_NEIGHBOURS + 1)
    after = same.where(number > row["number"]).order_by(number).limit(_NEIGHBOURS)
    return [*reversed(log.stored(number.in_(before))), *reversed(log.stored(number.in_(after)))]
