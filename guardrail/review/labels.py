"""The labels that a row can take, and giving them."""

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


def rows_by_id(log: DecisionLog, ids: Sequence[str]) -> list[Row]:
    rows = log.stored(decisions.c.id.in_(ids))
    if len(rows) < len(set(ids)):
        raise StepError("That decision is no longer in the log. Reload the page.")
    return rows


def question_of(log: DecisionLog, policy: Policy, row: Row) -> Question:
    """The question that the row was asked."""
    gate = row["gate"]
    if gate not in policy.gate_names or row["question"] != policy.question_key(gate):
        raise StepError(f"The policy no longer asks the question that `{gate}` asked here. Reload the page.")
    asking = gate_of(policy, gate)
    listed = (tool for step in log.rows(id=row["id"]) for tool in step["tools"]) if row["catalogue"] else ()
    tools = [Tool(name=tool["name"], description=tool["description"]) for tool in listed]
    return asking.question_of(asking.step_type.model_construct(**row["step"] | {"tools": tools}))


def give_label(log: DecisionLog, policy: Policy, ids: Sequence[str], label: Label | None) -> None:
    """Labels the rows of one group. None takes their labels back."""
    rows = rows_by_id(log, ids)
    if label is not None:
        if len(groups_of((row | {"review": None} for row in rows), policy)) > 1:
            raise StepError("These steps differ too much to share a label. Reload the page.")
        question = question_of(log, policy, rows[0])
        _check(label, gate_of(policy, rows[0]["gate"]), question)
    for row in rows:
        set_review(log, row["id"], label)


def _check(label: Any, gate: Gate[Any], question: Question) -> None:
    if gate.takes_several:
        if not (isinstance(label, list) and set(label) <= set(question.answers[:-1])):
            raise StepError(f"A `{gate.name}` label is a list of the step's own tools, or [] for none.")
    elif label not in question.answers:
        raise StepError(f"A `{gate.name}` label is one of: {', '.join(question.answers)}.")
