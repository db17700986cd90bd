"""What may be recorded of a case, and how its row is marked for review."""

import math
import random
from typing import Any

from guardrail._util.hashing import fingerprint
from guardrail._util.text import shorten
from guardrail.calls.privacy import WITHHELD, WITHHELD_START
from guardrail.gates import LONGEST_TEXT, Case
from guardrail.gates.registry import gate_type
from guardrail.steps import Step
from guardrail.storage.conversations import Topic
from guardrail.verdict import Verdict

_LONGEST_QUOTE = 200  # of a command, in a reason
_MAX_NESTING, _MOST_KEYS = 50, 100
_ITEMS_AT_ONCE = 1000
_NOT_LOGGED = ("tools", "from_call")  # the log keeps each list of tools once, and a call has a row of its own
_chance = random.SystemRandom()  # the host's seeded generator is left alone


def visible_step(case: Case[Any], longest_list: float = math.inf) -> dict[str, Any]:
    """The step as JSON, less the content that is withheld whole. Still to be redacted.

    A list of many items is withheld as soon as they pass `longest_list` characters, so that it is not copied in vain.
    """
    has_secrets = case.history.has_any(Topic.SECRETS)

    def visible(value: Any, depth: int) -> Any:
        if depth > _MAX_NESTING or (has_secrets and case.history.get(Topic.SECRETS, fingerprint(value))):
            return WITHHELD
        if isinstance(value, dict):
            return {str(key): visible(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items, length = list[Any](), 0
            for at in range(0, len(value), _ITEMS_AT_ONCE):
                if at and (length := length + len(str(items[-_ITEMS_AT_ONCE:]))) > longest_list:
                    return f"[withheld: {len(value):,} items]"
                items += [visible(item, depth + 1) for item in value[at : at + _ITEMS_AT_ONCE]]
            return items
        if isinstance(value, str):
            return value if len(value) <= LONGEST_TEXT else f"[withheld: {len(value):,} characters]"
        return (
            value
            if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
            else visible(str(value), depth)
        )

    fields = {name: value for name, value in vars(case.step).items() if value is not None and name not in _NOT_LOGGED}
    return {name: visible(value, 1) for name, value in (fields | case.withheld).items()}


def _within_budget(field: Any) -> Any:
    """Withholds a list or an object that is too long as a whole. An object keeps its short values."""
    if not isinstance(field, dict | list) or (length := len(str(field))) <= 2 * LONGEST_TEXT:
        return field
    withheld = f"[withheld: {length:,} characters]"
    if isinstance(field, list) or len(field) > _MOST_KEYS:
        return withheld
    short = LONGEST_TEXT // len(field)
    return {key: item if len(str(item)) <= short else withheld for key, item in field.items()}


def columns_for(case: Case[Any], verdict: Verdict, audit: float) -> dict[str, Any]:
    """The redacted step, facts and reason, and the row's place in the review queue."""
    gate, is_drawn = gate_type(case.step.gate), _chance.random() < audit
    queued = "unsure" if not verdict.confident else "audit" if is_drawn else None
    step = {name: _within_budget(value) for name, value in visible_step(case, 2 * LONGEST_TEXT).items()}
    if not queued and (output := gate.hashed.get(verdict.answer or "")) and output in step:
        step |= {output: None, f"{output}_hash": fingerprint(step[output])}
    hidden = {"scripts"} if case.withheld else None
    facts = case.facts.model_dump(exclude_defaults=True, exclude=hidden) if case.facts else None
    values = case.redact([step, facts, verdict.reason, gate.stopped_part(case, verdict)])
    columns = dict(zip(("step", "facts", "reason", "stopped"), values, strict=True))
    columns["stopped"] = columns["stopped"] and shorten(columns["stopped"], _LONGEST_QUOTE)
    columns["project"] = columns["facts"] and (columns["facts"].get("project") or columns["facts"].get("cwd"))
    columns["reason"] = "`".join(
        shorten(piece, _LONGEST_QUOTE) if at % 2 else piece for at, piece in enumerate(columns["reason"].split("`"))
    )[: 10 * _LONGEST_QUOTE]
    return columns | {"queued": queued, "random": is_drawn or (case.escalates_all and not verdict.confident)}


def is_whole(row: dict[str, Any]) -> bool:
    """Whether an exported row still holds what its gate's model reads."""
    subject = gate_type(str(row.get("gate"))).subject
    return f"{subject}_hash" not in row and not str(row.get(subject)).startswith(WITHHELD_START)


def label_for(step: Step, verdict: Verdict) -> Any:
    """The verdict's answer, in the form of a step's `label`."""
    return gate_type(step.gate).label_for(step, verdict.answer)
