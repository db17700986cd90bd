"""What a trace says of a decision: names and outcomes, and never arguments, results or reasons."""

from collections.abc import Callable
from typing import Any

from guardrail._util import tracing
from guardrail.escalation.judge import Judge
from guardrail.gates import Case
from guardrail.verdict import Cause, Verdict

_NAMES = {
    "gen_ai.agent.name": "agent",
    "gen_ai.conversation.id": "conversation",
    "gen_ai.tool.name": "tool",
    "gen_ai.tool.call.id": "call_id",
}
_OUTCOME = {"id", "action", "decided_by", "cause", "confident", "enforced", "ms"}


def traced_decision(case: Case[Any], decide: Callable[[], Verdict]) -> Verdict:
    if not tracing.is_on():
        return decide()
    step = case.step
    names = {key: case.redact.identifier(getattr(step, field, None)) for key, field in _NAMES.items()}
    with tracing.span(f"guardrail {step.gate}", names | {"gen_ai.evaluation.name": step.gate}) as attributes:
        verdict = decide()
        outcome = verdict.model_dump(mode="json", include=_OUTCOME)
        attributes |= {f"guardrail.{name}": value for name, value in outcome.items()}
        attributes["gen_ai.evaluation.score.label"] = verdict.answer
        attributes["gen_ai.evaluation.score.value"] = verdict.probabilities.get(verdict.answer or "")
        attributes["error.type"] = "fault" if verdict.cause is Cause.FAULT else None
    return verdict


def traced_judge(judge: Judge, case: Case[Any], ask: Callable[[], str]) -> str:
    known = {"gen_ai.evaluation.name": case.step.gate, "guardrail.judge": case.redact.identifier(judge.name)}
    with tracing.span("guardrail judge", known) as attributes:
        attributes["gen_ai.evaluation.score.label"] = answer = ask()
    return answer
