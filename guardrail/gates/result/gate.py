"""The result gate: marks failures, and counts them so that a loop of identical failing calls is broken."""

from guardrail._util.hashing import fingerprint
from guardrail.calls.privacy import WITHHELD
from guardrail.gates import Case
from guardrail.gates.prose.assessment import Assessment
from guardrail.gates.prose.gate import ProseGate
from guardrail.gates.result import reading as result
from guardrail.gates.risk.gate import RiskGate
from guardrail.gates.risk.memory import call_key
from guardrail.gates.selection import Models
from guardrail.models.calibrated import CalibratedModel
from guardrail.policy.schema import Result
from guardrail.questions import Question
from guardrail.steps import ResultStep
from guardrail.storage.conversations import Topic
from guardrail.verdict import Verdict


class ResultGate(ProseGate[ResultStep]):
    def __init__(self, settings: Result, models: Models, risk: RiskGate) -> None:
        super().__init__(models, escalates=settings.escalate, enabled=settings.enabled)
        self._settings, self._risk = settings, risk

    def assess(self, step: ResultStep, prose: CalibratedModel) -> Assessment:
        return result.assess(step, prose, self._settings.max_error)

    def question(self, case: Case[ResultStep]) -> Question:
        return result.QUESTION

    def decide(self, case: Case[ResultStep]) -> Verdict:
        step = case.step
        case.withheld = {"arguments": {}, "result": WITHHELD}  # stays if the risk model fails
        try:
            if not self._risk.may_show_secrets(step.tool, step.arguments):
                case.withheld = {}
            else:
                case.withheld["arguments"] = self._risk.concealed(step.tool, step.arguments) or step.arguments
        finally:
            if case.withheld:  # later steps may quote it
                case.history.set(Topic.SECRETS, fingerprint(step.result), True)
        verdict = super().decide(case)
        if verdict.action == "allow":  # the call may have changed something, so a retry is no longer a loop
            case.history.forget(Topic.FAILURES)
        return verdict

    def act(self, case: Case[ResultStep], verdict: Verdict, answer: str) -> Verdict:
        if answer == "ok":
            return verdict
        failures = case.history.count(Topic.FAILURES, call_key(case.step)) or 1
        if failures < self._settings.max_repeats:
            return verdict.but(action="mark_failed", reason="This call appears to have failed.")
        reason = f"This same call has failed {failures} times. Do not repeat it: change it, or tell the user."
        return verdict.but(action="mark_failed", reason=reason)
