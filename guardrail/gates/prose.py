"""What the gates on the prose model have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from guardrail.calls.privacy import WITHHELD
from guardrail.gates import LONGEST_TEXT, Case, Entry, Gate, Sample, StepT, right_answers
from guardrail.gates.bounds import TIGHTENED
from guardrail.gates.credentials import Credentials
from guardrail.gates.selection import Models
from guardrail.models import DecisionModel, Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import NEVER, Calibration, softmax, temperature_for
from guardrail.policy.schema import LoopGate, Policy
from guardrail.questions import Array, Question
from guardrail.verdict import Cause, Changes, Verdict


@dataclass(frozen=True, slots=True)
class Assessment:
    """The model's calibrated view of one step."""

    answer: str  # the most probable
    probabilities: dict[str, float]
    confident: bool
    offered: tuple[str, ...] = ()  # where several answers may be right: the smallest set within the bound
    has_threshold: bool = True  # false where no answer can be confident yet
    readable: bool = True  # false if the input was empty, too long or not English
    doubt: str | None = None  # the model's own reason

    @classmethod
    def of(cls, question: Question, chances: Array, confident: bool, **fields: Any) -> Self:
        probabilities = dict(zip(question.answers, chances.tolist(), strict=True))
        return cls(question.answers[int(chances.argmax())], probabilities, confident, **fields)


def pooled(reading: Reading, scores: Array, *, whole: bool) -> Reading:
    """The reading with one row of scores for all its windows. `whole` is false if the gate had to cut the state."""
    return replace(reading, scores=scores[None], whole=reading.whole and whole)


class ProseGate(Gate[StepT]):
    """Acts on a confident answer, or on the judge's. Otherwise it changes nothing.

    A new gate needs `fixed_question`, `rendering`, `bound`, `render` and `act`.
    """

    rendering: ClassVar[str]  # change it whenever `render` does: calibration is kept per rendering

    def __init__(self, name: str, policy: Policy, models: Models, credentials: Credentials) -> None:
        self.name, self.policy, self._models, self._credentials = name, policy, models, credentials
        settings = policy.settings_of(name)
        self._switches = settings if isinstance(settings, LoopGate) else LoopGate()

    @abstractmethod
    def render(self, step: StepT) -> str:
        """Returns the text that the model reads for the step."""

    @abstractmethod
    def act(self, case: Case[StepT], verdict: Verdict, answer: str) -> Verdict:
        """Sets the action for an answer. The verdict's reason already says who gave it."""

    def weigh(self, step: StepT, prose: CalibratedModel, calibration: Calibration) -> Reading:
        """The step's scores before the temperature, in one row."""
        [reading] = prose.model.score([self.render(step)], self.question_of(step))
        return pooled(reading, reading.scores.mean(0), whole=True)

    def calibration(self, prose: CalibratedModel) -> Calibration:
        return prose.calibrations.get(self.fixed_question, self.rendering) or Calibration()

    def threshold(self, calibration: Calibration) -> float:
        """The probability from which an answer is confident."""
        return calibration.error_threshold(self.bound)

    def assess(self, step: StepT, prose: CalibratedModel) -> Assessment:
        calibration = self.calibration(prose)
        reading, threshold = self.weigh(step, prose, calibration), self.threshold(calibration)
        chances = softmax(reading.scores[0], calibration.temperature)
        return Assessment.of(
            self.question_of(step),
            chances,
            reading.is_sound and bool(chances.max() >= threshold),
            has_threshold=threshold != NEVER,
            readable=reading.whole and reading.familiar,
            doubt=reading.doubt,
        )

    def decide(self, case: Case[StepT]) -> Verdict:
        if not self._switches.enabled:
            return self.fallback(case, "The gate is switched off.").but(
                decided_by="rule", cause=Cause.RULE, confident=True, for_judge=False
            )
        case.model, assessment = case.in_time(lambda: self._read(case))
        case.escalates_all = not assessment.has_threshold
        answer = f"`{assessment.answer}` ({assessment.probabilities[assessment.answer]:.0%})"
        reading: Changes = {"answer": assessment.answer, "probabilities": assessment.probabilities}
        if not assessment.confident:
            reading["cause"] = Cause.DOUBT if assessment.readable else Cause.UNREADABLE
            why = f", because {assessment.doubt}" if assessment.doubt else ""
            return self.fallback(case, f"The model leans to {answer}, but is unsure{why}.").but(**reading)
        if assessment.probabilities[assessment.answer] <= (floor := case.floor_for(case.model)):
            case.escalates_all, reading["cause"] = floor >= 1, Cause.TIGHTENED
            return self.fallback(case, f"The model says {answer}, but {TIGHTENED}.").but(**reading)
        verdict = Verdict(
            gate=self.name,
            confident=True,
            action="allow",
            decided_by="model",
            cause=Cause.MODEL,
            reason=f"The model says {answer}.",
            offered=list(assessment.offered) or None,
        )
        return self.act(case, verdict.but(**reading), assessment.answer)

    def _read(self, case: Case[StepT]) -> tuple[str, Assessment]:
        prose = self._models.for_gate(self.name)
        case.check_may_send(prose)
        return prose.model.identity, self.assess(case.step, prose)

    def fallback(self, case: Case[StepT], reason: str) -> Verdict:
        if (for_judge := self._switches.escalate) and case.withheld.get(self.subject) == WITHHELD:
            for_judge, reason = False, f"{reason} The judge is not asked, because the step may hold credentials."
        elif for_judge and len(str(getattr(case.step, self.subject))) > LONGEST_TEXT:
            for_judge, reason = False, f"{reason} The judge is not asked, because the step is too long."
        return Verdict(
            gate=self.name, action="allow", decided_by="fallback", cause=Cause.FAULT, reason=reason, for_judge=for_judge
        )

    def adopt(self, case: Case[StepT], verdict: Verdict, answer: str) -> Verdict:
        reason = f"The judge says `{answer}`."
        return self.act(case, verdict.but(answer=answer, action="allow", decided_by="judge", reason=reason), answer)

    @property
    def entries(self) -> list[Entry]:
        return [(self.fixed_question, self.rendering)]

    def lessons(self, sample: Sample, model: DecisionModel) -> list[tuple[str, tuple[str, ...]]]:
        return [(self.render(sample.step), tuple(right_answers(sample.label, self.question_of(sample.step).answers)))]

    def calibrate(self, samples: Sequence[Sample], model: CalibratedModel, start: Calibration) -> list[Calibration]:
        assert self.fixed_question
        answers, readings = self.fixed_question.answers, [self.weigh(each.step, model, start) for each in samples]
        scores = np.array([reading.scores for reading in readings]).reshape(len(samples), len(answers))
        labels = np.array([answers.index(sample.label) for sample in samples], int)
        temperature = temperature_for(len(samples), lambda t: softmax(scores, t)[np.arange(len(samples)), labels])
        random = np.array([sample.random for sample in samples], bool)
        sound = np.array([reading.is_sound for reading in readings], bool)
        lists = self.held_out_scores(softmax(scores, temperature)[random], labels[random], sound[random])
        return [start.refitted(temperature, **lists)]

    def held_out_scores(self, chances: Array, labels: Any, sound: Any) -> dict[str, Array]:
        """Returns the lists of scores from which the threshold is set.

        For each sample, the arguments hold its probabilities, the index of its label, and whether it was read whole.
        """
        tops, is_right = chances.max(1), chances.argmax(1) == labels
        return {"right": tops[sound & is_right], "wrong": tops[sound & ~is_right]}
