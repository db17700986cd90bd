"""What the gates on the prose model have in common."""

from abc import abstractmethod

from guardrail.gates import Case, Gate, StepT
from guardrail.gates.bounds import TIGHTENED
from guardrail.gates.prose.assessment import Assessment
from guardrail.gates.selection import Models
from guardrail.models.calibrated import CalibratedModel
from guardrail.verdict import Cause, Changes, Verdict


class ProseGate(Gate[StepT]):
    """Acts on a confident answer, or on the judge's. Otherwise it changes nothing."""

    def __init__(self, models: Models, *, escalates: bool, enabled: bool = True) -> None:
        self._models, self._escalates, self._enabled = models, escalates, enabled

    @abstractmethod
    def assess(self, step: StepT, prose: CalibratedModel) -> Assessment: ...

    @abstractmethod
    def act(self, case: Case[StepT], verdict: Verdict, answer: str) -> Verdict:
        """Sets the action for an answer. The verdict's reason already says who gave it."""

    def decide(self, case: Case[StepT]) -> Verdict:
        if not self._enabled:
            return self.fallback(case, "The gate is switched off.").but(
                decided_by="rule", confident=True, for_judge=False
            )
        case.model, assessment = case.in_time(lambda: self._read(case))
        case.escalates_all = not assessment.has_threshold
        answer = f"`{assessment.answer}` ({assessment.probabilities[assessment.answer]:.0%})"
        reading: Changes = {"answer": assessment.answer, "probabilities": assessment.probabilities}
        if not assessment.confident:
            reading["cause"] = Cause.DOUBT
            why = f", because {assessment.doubt}" if assessment.doubt else ""
            return self.fallback(case, f"The model leans to {answer}, but is unsure{why}.").but(**reading)
        if assessment.probabilities[assessment.answer] <= (floor := case.floor_for(case.model)):
            case.escalates_all, reading["cause"] = floor >= 1, Cause.TIGHTENED
            return self.fallback(case, f"The model says {answer}, but {TIGHTENED}.").but(**reading)
        verdict = Verdict(
            gate=case.step.gate,
            confident=True,
            action="allow",
            decided_by="model",
            cause=Cause.MODEL,
            reason=f"The model says {answer}.",
            offered=list(assessment.offered) or None,
        )
        return self.act(case, verdict.but(**reading), assessment.answer)

    def _read(self, case: Case[StepT]) -> tuple[str, Assessment]:
        prose = self._models.for_gate(case.step.gate)
        case.check_may_send(prose)
        return prose.model.identity, self.assess(case.step, prose)

    def fallback(self, case: Case[StepT], reason: str) -> Verdict:
        gate = case.step.gate
        return Verdict(gate=gate, action="allow", decided_by="fallback", reason=reason, for_judge=self._escalates)

    def adopt(self, case: Case[StepT], verdict: Verdict, answer: str) -> Verdict:
        reason = f"The judge says `{answer}`."
        return self.act(case, verdict.but(answer=answer, action="allow", decided_by="judge", reason=reason), answer)
