"""The labels in the log that may be learnt from."""

from collections import Counter

import sqlalchemy as sql

from guardrail.errors import StepError
from guardrail.gates.records import is_whole
from guardrail.learning import Report
from guardrail.learning.labelled import MACHINES, Labelled
from guardrail.policy.schema import Policy
from guardrail.storage.log import DecisionLog
from guardrail.storage.tables import decisions, is_reviewed


def logged_labels(log: DecisionLog, policy: Policy, gate: str | None, report: Report) -> list[Labelled]:
    """The labelled rows. It reports how many it passes over, and why.

    Only a judge, a person's review or a routing miss labels a row: never consent, and never the model itself.
    """
    found, passed_over = [], Counter[str]()
    for row in log.rows(sql.or_(is_reviewed, decisions.c.label.is_not(None)), gate=gate):
        verdict = row["verdict"]
        if row["gate"] not in policy.gate_names:
            passed_over[f"are for `{row['gate']}`, which this policy lacks"] += 1
        elif verdict["question"] != policy.question_key(row["gate"]):
            passed_over[f"are for another wording of `{row['gate']}`; to use them, export them to a file"] += 1
        elif not is_whole(row):
            passed_over["are of steps whose content was not stored"] += 1
        else:
            try:
                found.append(Labelled.of(f"log row {verdict['id']}", row, policy))
            except StepError:
                passed_over["do not fit their step"] += 1
    for reason, count in passed_over.items():
        report(f"{count:,} labels {reason}.")
    return found


def once_each(rows: list[Labelled]) -> list[Labelled]:
    """A decision that is in an export and in the log is one sample, not two. A person's label wins, else the last."""
    chosen = {row.id: row for row in sorted(rows, key=lambda row: row.by not in MACHINES)}
    return [row for row in rows if not row.id or chosen[row.id] is row]
