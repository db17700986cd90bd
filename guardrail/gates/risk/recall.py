"""`after` and `from`: remembering results and messages as hashes, and asking that memory about a call."""

import ast
import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic_core import to_jsonable_python

from guardrail._util.hashing import fingerprint
from guardrail.gates import Case
from guardrail.gates.risk.budgets import settle
from guardrail.policy.conditions import canonical, lookup, returns
from guardrail.policy.phrases import phrases_in, plain, values_in
from guardrail.policy.rules import source_key
from guardrail.policy.schema import USER, After, Risk, is_among
from guardrail.steps import ResultStep, RiskStep
from guardrail.storage.conversations import History, Topic
from guardrail.storage.ledger import Ledger
from guardrail.storage.sightings import Sighting
from guardrail.verdict import Verdict

_LONGEST_LITERAL = 100_000  # characters


def recall(settings: Risk, case: Case[RiskStep]) -> dict[str, bool]:
    """Whether each `after` and `from` holds, for the rules that name the call's tool. A fault leaves some out."""
    step, ledger, conversation = case.step, case.ledger, case.history.conversation
    note_values(settings, ledger, case.history, step.task)

    def seen(kind: str, key: str | None = None) -> str:
        return " ".join(ledger.sightings.find(conversation, kind, ledger.now, key)) if conversation else ""

    @cache
    def hashes_from(source: str) -> str:
        return seen(source)

    @cache
    def in_task() -> set[str]:
        return phrases_in([step.task, step.earlier_task])

    def comes_from(value: Any, sources: list[str]) -> bool:
        if not isinstance(value, str | int | float):
            return False
        wanted = _hashed(conversation, [plain(value)])
        return any(wanted in hashes_from(s) for s in sources) or (USER in sources and plain(value) in in_task())

    recalled = {}
    with case.history.noting_faults():
        for rule in (rule for rule in settings.rules if rule.match.names(step.tool)):
            for after in rule.after:
                key = _same(after, step, conversation)
                context = [lookup(step.context, test.eq_context) for test in after.returned.values() if test.eq_context]
                recalled[after.key] = bool(key) and seen(after.key, key) == _digest(conversation, context)
            for name, sources in (each for match in (rule.match, *rule.except_) for each in match.sources.items()):
                value = lookup(step.arguments, name)
                items = value if value and isinstance(value, list) else [value]
                found = [comes_from(item, sources) for item in items]
                recalled[source_key(name, sources, strict=True)] = all(found)
                recalled[source_key(name, sources, strict=False)] = any(found)
    return recalled


def note_values(settings: Risk, ledger: Ledger, history: History, message: str | None) -> None:
    """Remembers what the user has written, if a rule takes values from there."""
    if not (message and USER in settings.sources and history.conversation):
        return
    if history.get(Topic.TASK, "noted") != (key := _digest(history.conversation, message)):
        hashes = _hashed(history.conversation, phrases_in(message))
        _put(ledger, history, [Sighting(USER, key, hashes, ledger.now + settings.results_expire)])
        history.set(Topic.TASK, "noted", key)


def note_result(settings: Risk, case: Case[ResultStep], verdict: Verdict | None) -> None:
    """Remembers a result for `after` and `from`, and settles its budgets. `verdict` is None if its gate failed."""
    step, ledger, conversation = case.step, case.ledger, case.history.conversation
    is_off = bool(verdict and verdict.confident and verdict.answer is None)
    seems_ok = not step.exit_code and bool(verdict and (is_off or verdict.answer == "ok"))
    if any(rule.budget and rule.match.names(step.tool) for rule in settings.rules):
        settle(case)
    afters = {after.key: after for rule in settings.rules for after in rule.after if is_among(step.tool, after.tool)}
    sources = [source for source in settings.sources if source != USER and is_among(step.tool, [source])]
    if not (conversation and (afters or sources)):
        return
    result, seen = _as_data(step.result), []
    for after in afters.values():
        values = [(test, lookup(result, name)) for name, test in after.returned.items()]
        passed = not step.exit_code and all(returns(*each) for each in values) if values else seems_ok
        proof = _digest(conversation, [value for test, value in values if test.eq_context]) if passed else ""
        if key := _same(after, step, conversation):
            seen.append(Sighting(after.key, key, proof, ledger.now + (after.within or settings.results_expire)))
    if sources and seems_ok and (hashes := _hashed(conversation, phrases_in(result, values_in(step.arguments)))):
        seen += [Sighting(each, fingerprint(hashes), hashes, ledger.now + settings.results_expire) for each in sources]
    if seen:
        _put(ledger, case.history, seen)


def _put(ledger: Ledger, history: History, seen: list[Sighting]) -> None:
    with history.noting_faults():
        ledger.sightings.put(str(history.conversation), seen)
        ledger.sweep_if_due()


def _same(after: After, step: RiskStep | ResultStep, conversation: str | None) -> str | None:
    """A hash of the arguments in which two calls must agree. None if one is missing."""
    values = [lookup(step.arguments, name) for name in after.same]
    return None if None in values else _digest(conversation, values)


def _digest(conversation: str | None, value: Any) -> str:
    return fingerprint([conversation, canonical(value)])


def _hashed(conversation: str | None, phrases: Iterable[str]) -> str:
    """Hashes the phrases. The hashes are sorted to hide the order of the text, and differ between conversations."""
    texts = (f"{conversation}\0{phrase}".encode(errors="replace") for phrase in phrases)
    return " ".join(sorted(hashlib.blake2b(text, digest_size=8).hexdigest() for text in texts))


def _as_data(result: Any) -> Any:
    """Recovers a result's fields from JSON text, from Python's printed form, or from MCP's text blocks."""
    match result:
        case [{"type": "text", "text": str(text)}] | {"content": [{"type": "text", "text": str(text)}]}:
            result = text
    if not isinstance(result, str):
        return to_jsonable_python(result, fallback=str, bytes_mode="base64")
    if result.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(result)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return _as_data(ast.literal_eval(result)) if len(result) <= _LONGEST_LITERAL else result
    return result
