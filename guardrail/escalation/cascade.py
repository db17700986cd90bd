"""The path of one step: its gate, then the judge, then a person."""

import logging
from typing import Any

from guardrail._util.events import emit
from guardrail.errors import ModelError
from guardrail.escalation.judge import Judge, JudgeError
from guardrail.escalation.person import ApprovalRequest, Approver, NoAnswer, ask_person
from guardrail.gates import Case, Gate
from guardrail.gates.records import visible_step
from guardrail.redact import REDACTED
from guardrail.storage.conversations import Topic
from guardrail.verdict import Cause, Verdict

_LONGEST_FOR_JUDGE = 40_000
_NOT_FOR_THE_JUDGE = ("agent", "conversation", "call_id", "context")
DO_NOT_RETRY = "Do not retry it or reach the same end another way; tell the user what you wanted to do, and why."


def decide_locally(gate: Gate[Any], case: Case[Any]) -> Verdict:
    """No fault in here escapes: each becomes the gate's safe verdict."""
    try:
        verdict = gate.decide(case)
    except Exception as error:
        cause = f"{str(error).rstrip('.')}." if isinstance(error, ModelError) else f"The guard failed ({error!r:.200})."
        emit(logging.ERROR, "gate_failed", gate=case.step.gate, cause=case.redact(cause))
        verdict = gate.fallback(case, cause)
    if (
        verdict.action != "deny"
        and case.history[Topic.REFUSED]
        and case.history[Topic.REFUSED].get(gate.request_key(case.step))
    ):
        reason = f"A person has already refused this. {DO_NOT_RETRY}"
        return verdict.but(action="deny", decided_by="person", cause=Cause.REFUSED, reason=reason, for_judge=False)
    return verdict


def consult_judge(judge: Judge, gate: Gate[Any], case: Case[Any], verdict: Verdict, timeout: float) -> Verdict:
    doubtful = gate.doubts(case, verdict)
    step = {name: value for name, value in visible_step(case).items() if name not in _NOT_FOR_THE_JUDGE}
    step, doubtful = case.redact([step, doubtful])
    evidence = {"step": step, **({"parts_to_assess": doubtful} if doubtful else {})}
    try:
        if "result" in case.withheld:
            raise JudgeError("was not asked, because the result may hold credentials")
        if any(part.startswith(REDACTED) for part in doubtful):
            raise JudgeError("was not asked, because the command itself is redacted")
        if len(str(evidence)) > _LONGEST_FOR_JUDGE:
            raise JudgeError("was not asked, because the step is too long")
        return gate.adopt(case, verdict, judge.ask(gate.question(case), evidence, timeout))
    except JudgeError as error:
        return verdict.but(reason=f"{verdict.reason} The judge {error}.")


def consult_person(
    approver: Approver | None, gate: Gate[Any], case: Case[Any], verdict: Verdict, timeout: float
) -> Verdict:
    try:
        if approver is None:
            raise NoAnswer("is not set, so there is nobody to ask")
        return with_consent(gate, case, verdict, ask_person(approver, ApprovalRequest(case.step, verdict, timeout)))
    except NoAnswer as error:  # not a person's "no": a later call may ask again
        case.history.set(Topic.REFUSED, gate.request_key(case.step), False)
        return verdict.but(reason=f"{verdict.reason} The approver {error}. {DO_NOT_RETRY}")


def with_consent(gate: Gate[Any], case: Case[Any], verdict: Verdict, approved: bool) -> Verdict:
    """Consent changes the action, never the answer: an approved force-push is still `destroy`."""
    if approved:
        gate.approved(case)
        return verdict.but(action="allow", decided_by="person", reason=f"A person approved it. {verdict.reason}")
    case.history.set(Topic.REFUSED, gate.request_key(case.step), True)
    return verdict.but(action="deny", decided_by="person", reason=f"A person said no. {DO_NOT_RETRY} {verdict.reason}")
