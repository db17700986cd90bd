"""Labelled steps, from files or the log, checked against the policy."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from guardrail._util.text import printable
from guardrail.calls.facts import Facts
from guardrail.errors import StepError
from guardrail.gates import Gate, Sample
from guardrail.gates.records import is_whole
from guardrail.gates.registry import gate_of, gate_type
from guardrail.learning.files import Row, read_rows
from guardrail.policy.schema import Policy
from guardrail.steps import Step, Tool, parse_step

DRAFT = "draft"  # an example that the judge made up
MACHINES = ("judge", "jev", "agent", DRAFT)  # as `labelled_by`; any other label is taken for a person's
_YES_NO = {"yes": "true", "y": "true", "1": "true", "no": "false", "n": "false", "0": "false"}
_MOST_PROBLEMS = 10


@dataclass(frozen=True)
class Labelled(Sample):
    """A sample, and where it came from."""

    where: str = ""
    by: str | None = None
    id: str | None = None  # of a log row
    model: str | None = None  # the hash of the one that decided a log row
    was_confident: bool = False

    @property
    def is_audit(self) -> bool:
        """Whether the log drew it at random, and a person labelled it."""
        return bool(self.id) and self.random and self.by not in MACHINES

    @classmethod
    def of(cls, where: str, row: Row, policy: Policy, *, only_answers: bool = True) -> "Labelled":
        """Reads a row. If `only_answers` is false, the label of a policy's own gate need not be one of its answers."""
        step = parse_step(row)
        policy.check_gate(step.gate)
        is_own, by = step.gate in policy.gates, str(row.get("labelled_by") or "") or None
        label = _label(gate_of(policy, step.gate), step, row["label"], only_answers or not is_own)
        labelled = cls(step, label, recorded_facts(step, row), where=where, by=by)
        if not isinstance(verdict := row.get("verdict"), dict):
            return labelled
        # A judge sees only doubts and an agent reports only misses, so neither shows how often a built-in gate errs.
        is_random = bool(verdict.get("random")) and (by not in MACHINES or is_own)
        row_id, model = (str(verdict.get(name) or "") or None for name in ("id", "model"))
        return replace(labelled, random=is_random, id=row_id, model=model, was_confident=bool(verdict.get("confident")))


def recorded_facts(step: Step, row: Row) -> Facts | None:
    """Returns the facts that were logged with a step, since today's disk says nothing about a recorded call."""
    return gate_type(step.gate).recorded_facts(step, row.get("facts"))


def read_labelled(
    file: Path, policy: Policy, tools: list[Tool] | None = None, gate: str | None = None, *, only_answers: bool = True
) -> list[Labelled]:
    """Reads a file's labelled steps. It skips rows without a label or content, and raises StepError for bad ones."""
    found, problems = [], []
    for where, row in read_rows(file, tools, gate or policy.only_own_gate):
        try:
            if isinstance(row, StepError):
                raise row
            if row.get("label") not in (None, "") and is_whole(row):
                found.append(Labelled.of(where, row, policy, only_answers=only_answers))
        except StepError as error:
            problems.append(f"{where}: {error}")
    if more := len(problems[_MOST_PROBLEMS:]):
        problems[_MOST_PROBLEMS:] = [f"... and {more:,} more."]
    if problems:
        raise StepError("\n".join(problems))
    if not found:
        raise StepError(f"No step in {file} has a `label`.")
    return found


def _label(gate: Gate[Any], step: Step, given: Any, only_answers: bool) -> Any:
    question = gate.question_of(step)
    if gate.takes_several:
        names = question.answers[:-1]
        return [_answer(item, names) for item in _listed(given, names)]
    if isinstance(given, list) and len(given) != 1:
        raise StepError(f"A {step.gate} step has one label, not {len(given)}.")
    text = _text(given[0] if isinstance(given, list) else given)
    if question.type == "noul":
        text = _YES_NO.get(text.lower(), text)
    if question.type == "score" and text not in question.answers:  # a level's own words, or `2.0`
        levels = {_plain(words): level for level, words in question.descriptions.items()}
        text = levels.get(_plain(text), re.sub(r"[.,]0+$", "", text))
    try:
        return _answer(text, question.answers)
    except StepError:
        if only_answers:
            raise
        return text


def _listed(given: Any, names: Sequence[str]) -> Iterator[str]:
    """Answers as a list, or as a spreadsheet's cell holds them."""
    if isinstance(given, str) and given not in names:
        with suppress(ValueError):
            given = json.loads(given)
        if isinstance(given, str):
            given = [] if _plain(given) == "none" else re.split(r"[,;\n]", given)
    return map(_text, given if isinstance(given, list) else [given])


def _answer(text: str, answers: Sequence[str]) -> str:
    if text in answers:
        return text
    if len(alike := [answer for answer in answers if _plain(answer) == _plain(text)]) == 1:
        return alike[0]
    nearest = "".join(f" Did you mean `{answer}`?" for answer in get_close_matches(text[:200], answers, 1))
    listed = ", ".join(answers[:10]) + (", ..." if len(answers) > 10 else "")
    raise StepError(f"The label `{printable(text[:80])}` is not one of: {listed}.{nearest}")


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _plain(text: str) -> str:
    return "_".join(text.casefold().split())
