"""The first stages of a step: its gate, then the judge."""

import logging
from collections.abc import Callable
from typing import Any

from guardrail._util.events import emit
from guardrail.errors import ModelError
from guardrail.escalation.judge import Judge, JudgeError
from guardrail.escalation.person import DO_NOT_RETRY
from guardrail.escalation.spans import traced_judge
from guardrail.gates import Case, Gate
from guardrail.gates.records import visible_step
from guardrail.redact import REDACTED
from guardrail.storage.conversations import Topic
from guardrail.verdict import Cause, Verdict

Amend = Callable[[Verdict], Verdict]  # adds what only the host knows about a tool to the gate's verdict

_LONGEST_FOR_JUDGE = 40_000
_NOT_FOR_THE_JUDGE = ("agent", "conversation", "call_id", "context")


def unchanged(verdict: Verdict) -> Verdict:
    return verdict


def decide_locally(gate: Gate[Any], case: Case[Any], amend: Amend = unchanged) -> Verdict:
    """No fault in here escapes: each becomes the gate's safe verdict."""
    try:
        verdict = gate.decide(case)
    except Exception as error:
        verdict = gate.fallback(case, _reported(case, error))
    verdict, history = amend(verdict), case.history
    may_be_refused = verdict.action != "deny" and history.has_any(Topic.REFUSED)
    if may_be_refused and any(history.get(Topic.REFUSED, key) for key in gate.request_keys(case.step)):
        reason = f"A person has already refused this. {DO_NOT_RETRY}"
        return verdict.but(action="deny", decided_by="person", cause=Cause.REFUSED, reason=reason, for_judge=False)
    return verdict


def prepare(gate: Gate[Any], case: Case[Any], verdict: Verdict) -> Verdict:
    """A step for which its gate fails to get ready asks."""
    try:
        return gate.prepare(case, verdict)
    except Exception as error:
        reason = f"{_reported(case, error)} {verdict.reason}"
        return verdict.but(action="ask", decided_by="fallback", cause=Cause.FAULT, confident=False, reason=reason)


def consult_judge(judge: Judge, gate: Gate[Any], case: Case[Any], verdict: Verdict, timeout: float) -> Verdict:
    doubtful = gate.doubts(case, verdict)
    step = {name: value for name, value in visible_step(case).items() if name not in _NOT_FOR_THE_JUDGE}
    step, doubtful = case.redact([step, doubtful])
    evidence = {"step": step, **({"parts_to_assess": doubtful} if doubtful else {})}
    try:
        if any(part.startswith(REDACTED) for part in doubtful):
            raise JudgeError("was not asked, because the command itself is redacted")
        if len(str(evidence)) > _LONGEST_FOR_JUDGE:
            raise JudgeError("was not asked, because the step is too long")
        answer = traced_judge(judge, case, lambda: judge.ask(gate.question_of(case.step), evidence, timeout))
        return gate.adopt(case, verdict, answer)
    except JudgeError as error:
        return verdict.but(reason=f"{verdict.reason} The judge {error}.")


def _reported(case: Case[Any], error: Exception) -> str:
    cause = f"{str(error).rstrip('.')}." if isinstance(error, ModelError) else f"The guard failed ({error!r:.200})."
    emit(logging.ERROR, "gate_failed", gate=case.step.gate, cause=case.redact(cause))
    return cause
