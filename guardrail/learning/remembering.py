"""A model that reads each state once, however often training and calibration ask for it."""

from collections.abc import Sequence
from dataclasses import replace

from guardrail.models import DecisionModel, Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.questions import Question


class _Remembering:
    def __init__(self, model: DecisionModel) -> None:
        self._model, self.identity = model, model.identity
        self._readings: dict[tuple[str, tuple[str, ...]], dict[str, Reading]] = {}

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        known = self._readings.setdefault((question.key, question.answers), {})
        if new := [state for state in dict.fromkeys(states) if state not in known]:
            known |= zip(new, self._model.score(new, question), strict=True)
        return [known[state] for state in states]


def remembering(base: CalibratedModel) -> CalibratedModel:
    return replace(base, model=_Remembering(base.model))
