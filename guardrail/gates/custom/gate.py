"""A gate for one of the user's own questions."""

from guardrail.gates import Case
from guardrail.gates.custom import reading as custom
from guardrail.gates.prose.assessment import Assessment
from guardrail.gates.prose.gate import ProseGate
from guardrail.gates.risk.gate import RiskGate
from guardrail.gates.selection import Models
from guardrail.models.calibrated import CalibratedModel
from guardrail.policy.schema import CustomGate
from guardrail.questions import Question
from guardrail.steps import CustomStep
from guardrail.verdict import DirectCall, Verdict


class OwnGate(ProseGate[CustomStep]):
    def __init__(self, settings: CustomGate, models: Models, risk: RiskGate) -> None:
        super().__init__(models, escalates=True)
        self._settings, self._risk = settings, risk

    def assess(self, step: CustomStep, prose: CalibratedModel) -> Assessment:
        settings = self._settings
        return custom.assess(step.state, settings.question, prose, settings.max_error, settings.threshold)

    def decide(self, case: Case[CustomStep]) -> Verdict:
        match case.step.state:
            case {"tool": str(tool), "arguments": dict(arguments)} if hidden := self._risk.concealed(tool, arguments):
                case.withheld["state"] = {"tool": tool, "arguments": hidden}
        return super().decide(case)

    def question(self, case: Case[CustomStep]) -> Question:
        return self._settings.question

    def fallback(self, case: Case[CustomStep], reason: str) -> Verdict:
        """A gate that can stop things asks when in doubt. Any other leaves the step to the chat model."""
        can_stop = any(action in ("ask", "deny") for action in self._settings.actions.values())
        return super().fallback(case, reason).but(action="ask" if can_stop else "escalate")

    def act(self, case: Case[CustomStep], verdict: Verdict, answer: str) -> Verdict:
        action = self._settings.actions.get(answer, "allow")
        reason = f"Gate `{case.step.gate}`: {verdict.reason}"
        if isinstance(action, DirectCall):
            arguments = {name: case.step.state if v == "$state" else v for name, v in action.arguments.items()}
            return verdict.but(action="call", call=DirectCall(call=action.call, arguments=arguments), reason=reason)
        if action == "escalate":
            return self.fallback(case, reason).but(**verdict.model_dump(exclude={"action", "reason"}))
        return verdict.but(action=action, reason=reason)
