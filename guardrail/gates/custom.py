"""A gate for one of the user's own questions."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from guardrail._util.text import as_text
from guardrail.calls.privacy import WITHHELD
from guardrail.gates import Case
from guardrail.gates.credentials import Credentials
from guardrail.gates.prose import ProseGate, pooled
from guardrail.gates.selection import Models
from guardrail.gates.spelling import SpellingIndex
from guardrail.models import Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.models.text import slot_texts
from guardrail.policy.schema import LoopGate, Policy
from guardrail.questions import Question
from guardrail.steps import CustomStep, ResultStep
from guardrail.verdict import DirectCall, Verdict

RENDERING = "custom-1"


class OwnGate(ProseGate[CustomStep]):
    rendering = RENDERING
    fixed_question: Question

    def __init__(self, name: str, policy: Policy, models: Models, credentials: Credentials) -> None:
        super().__init__(name, policy, models, credentials)
        self._settings, self._switches = policy.gates[name], LoopGate(escalate=True)
        self.fixed_question = self._settings.question

    @property
    def bound(self) -> float:
        return self._settings.max_error

    def render(self, step: CustomStep) -> str:
        return render(step.state)

    def weigh(self, step: CustomStep, prose: CalibratedModel, calibration: Calibration) -> Reading:
        text = render(step.state)
        reading = score(text, self.fixed_question, prose, calibration)
        if not any(map(str.isalnum, text)):
            return replace(reading, whole=False, doubt="the state is empty")
        if not reading.whole:
            return replace(reading, doubt=reading.doubt or "the state is longer than the model reads")
        return reading if reading.familiar else replace(reading, doubt="the state is not in English")

    def calibration(self, prose: CalibratedModel) -> Calibration:
        return calibration_for(self.fixed_question, prose)

    def threshold(self, calibration: Calibration) -> float:
        """Raises the threshold of a model that is seldom wrong, which would otherwise act on unfamiliar texts too."""
        if self._settings.threshold is not None:
            return self._settings.threshold
        return max(super().threshold(calibration), min(calibration.usual_confidence, 1 - 2 * self.bound))

    def decide(self, case: Case[CustomStep]) -> Verdict:
        case.withheld = {"state": WITHHELD}  # stays if the risk model fails
        concealed = self._concealed(case)
        case.withheld = {"state": concealed} if concealed else {}
        return super().decide(case)

    def _concealed(self, case: Case[CustomStep]) -> Any:
        """Returns what may be shown of a state that holds a credential file's content, or None for any other state."""
        credentials, source = self._credentials, case.step.from_call
        is_credentials = isinstance(source, ResultStep) and credentials.may_show(source)
        if is_credentials or credentials.remembers(case, case.step.state):
            return WITHHELD
        match case.step.state:
            case {"tool": str(tool), "arguments": dict(arguments), **rest}:
                place = source.model_dump(include={"cwd", "project"}) if source else {}
                call = ResultStep.model_construct(tool=tool, arguments=arguments, result=rest, **place)
                if rest and credentials.may_show(call):
                    return WITHHELD
                if hidden := credentials.concealed(call):
                    return {"tool": tool, "arguments": hidden}
        return None

    def fallback(self, case: Case[CustomStep], reason: str) -> Verdict:
        """Asks if the gate can stop steps. Any other gate leaves the step to the chat model."""
        can_stop = any(action in ("ask", "deny") for action in self._settings.actions.values())
        return super().fallback(case, reason).but(action="ask" if can_stop else "escalate")

    def act(self, case: Case[CustomStep], verdict: Verdict, answer: str) -> Verdict:
        action = self._settings.actions.get(answer, "allow")
        reason = f"Gate `{self.name}`: {verdict.reason}"
        if isinstance(action, DirectCall):
            arguments = {name: case.step.state if v == "$state" else v for name, v in action.arguments.items()}
            return verdict.but(action="call", call=DirectCall(call=action.call, arguments=arguments), reason=reason)
        if action == "escalate":
            return self.fallback(case, reason).but(**verdict.model_dump(exclude={"action", "reason"}))
        return verdict.but(action=action, reason=reason)


def render(state: Any) -> str:
    return "" if state is None else as_text(state)


def score(text: str, question: Question, prose: CalibratedModel, calibration: Calibration) -> Reading:
    """The mean of the windows' scores, plus how much the text is spelled like each answer."""
    [reading] = prose.model.score([text], question)
    scores = reading.scores.mean(0)
    if calibration.spelling:
        scores = scores + calibration.spelling * _spelling(tuple(question.descriptions.items())).similarity(text)
    return pooled(reading, scores, whole=True)


def calibration_for(question: Question, prose: CalibratedModel) -> Calibration:
    calibrations = prose.calibrations
    return calibrations.get(question, RENDERING) or calibrations.get(None, unseen_rendering(question)) or Calibration()


def unseen_rendering(question: Question) -> str:
    """Names the entry that holds the temperature, and no scores, for uncalibrated questions of this type."""
    return f"{RENDERING}-{question.type}"


@lru_cache(64)
def _spelling(criteria: tuple[tuple[str, str], ...]) -> SpellingIndex:
    return SpellingIndex(slot_texts(Question(type="choice", criteria=dict(criteria))))
