"""The labels that a row can take, and giving them."""

import threading
from collections.abc import Sequence
from typing import Any

from guardrail.errors import StepError
from guardrail.gates import Gate
from guardrail.gates.audits import set_review
from guardrail.gates.registry import gate_of
from guardrail.policy.schema import Policy
from guardrail.questions import Question
from guardrail.review.grouping import groups_of
from guardrail.steps import Tool
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.tables import decisions

Label = str | list[str]

_labelling = threading.Lock()  # nothing may come between checking a row's label and changing it


def rows_by_id(log: DecisionLog, ids: Sequence[str]) -> list[Row]:
    """The rows that are still in the log. Raises StepError if none is."""
    if not (rows := log.stored(decisions.c.id.in_(ids))):
        raise StepError("That decision is no longer in the log.")
    return rows


def question_of(log: DecisionLog, policy: Policy, row: Row) -> Question:
    """The question that the row was asked."""
    gate = row["gate"]
    if gate not in policy.gate_names or row["question"] != policy.question_key(gate):
        raise StepError(f"The policy no longer asks the question that `{gate}` asked here.")
    asking = gate_of(policy, gate)
    listed = (tool for step in log.rows(id=row["id"]) for tool in step["tools"]) if row["catalogue"] else ()
    tools = [Tool(name=tool["name"], description=tool["description"]) for tool in listed]
    return asking.question_of(asking.step_type.model_construct(**row["step"] | {"tools": tools}))


def give_label(log: DecisionLog, policy: Policy, ids: Sequence[str], label: Label | None, seen: Label | None) -> None:
    """Labels the rows of one group, or takes their label back if `label` is None.

    `seen` is the label that the person saw on them. If a row has another by now, nothing is changed.
    """
    with _labelling:
        rows = rows_by_id(log, ids)
        if newer := [row["review"] for row in rows if row["review"] != seen]:
            change = "lost its label" if newer[0] is None else f"been labelled “{in_words(newer[0])}”"
            raise StepError(f"That step has {change} meanwhile, perhaps in another tab.")
        if label is not None:
            if len(groups_of(rows, policy)) > 1:
                raise StepError("These steps differ too much to share a label.")
            _check(label, gate_of(policy, rows[0]["gate"]), question_of(log, policy, rows[0]))
        for row in rows:
            set_review(log, row["id"], label)


def in_words(label: Label) -> str:
    return (", ".join(label) or "no tool") if isinstance(label, list) else label


def _check(label: Any, gate: Gate[Any], question: Question) -> None:
    if gate.takes_several:
        if not (isinstance(label, list) and set(label) <= set(question.answers[:-1])):
            raise StepError(f"A `{gate.name}` label is a list of the step's own tools, or [] for none.")
    elif label not in question.answers:
        raise StepError(f"A `{gate.name}` label is one of: {', '.join(question.answers)}.")
