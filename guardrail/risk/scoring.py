"""The risk model's calibrated view of one part."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from guardrail.calibration import Calibration, miss_threshold, softmax
from guardrail.models.folder import ModelFolder
from guardrail.questions import Array
from guardrail.risk.effects import EFFECTS, QUESTION, Effect, most_severe
from guardrail.risk.parts import Part
from guardrail.risk.render import RENDERING

Family = Literal["shell", "tools"]  # calibrated apart

_LONGEST_CACHED = 1000


def family_of(part: Part) -> Family:
    return "tools" if part.kind == "tool" else "shell"


def calibration_name(family: Family) -> str:
    return f"{family}-{RENDERING}"


def threshold_for(calibration: Calibration, max_miss: float) -> float:
    """The loosest threshold that keeps allowed risky calls within the bound, and `destroy` calls within half."""
    risky, destroy = (calibration.scores.get(name, []) for name in ("risky", "destroy"))
    return max(0.5, miss_threshold(risky, max_miss), miss_threshold(destroy, max_miss / 2))


@dataclass(frozen=True, slots=True)
class Estimate:
    probabilities: Array  # in the order of EFFECTS
    threshold: float  # above it, the model allows
    unread: str | None = None
    unsure: str | None = None

    @property
    def by_effect(self) -> dict[str, float]:
        return dict(zip(EFFECTS, self.probabilities.tolist(), strict=True))

    def of(self, effect: Effect) -> float:
        return float(self.probabilities[EFFECTS.index(effect)])

    def stays_within(self, effect: Effect) -> bool:
        chance = self.probabilities[: EFFECTS.index(effect) + 1].sum()
        return bool(chance > self.threshold) and not (self.unread or self.unsure)


class Scorer:
    """Parts repeat often, so their estimates are cached. Raises ModelError where the model cannot be used."""

    def __init__(self, models: ModelFolder, max_miss: float, threshold: float | None) -> None:
        self._models, self._max_miss, self._threshold = models, max_miss, threshold
        self._cached = lru_cache(8192)(self._estimate)
        self._calibrated = lru_cache(2)(self._temperature_and_threshold)

    @property
    def identity(self) -> str:
        return self._models.risk.model.identity

    def estimate(self, part: Part, state: str) -> Estimate:
        return (self._cached if len(state) <= _LONGEST_CACHED else self._estimate)(family_of(part), state)

    def _estimate(self, family: Family, state: str) -> Estimate:
        [reading] = self._models.risk.model.score([state], QUESTION)
        temperature, threshold = self._calibrated(family)
        return Estimate(
            most_severe(softmax(reading.scores, temperature)),
            threshold,
            unread=None if reading.whole else "it is longer than the model reads",
            unsure=None if reading.familiar or family == "shell" else "it is not in English",
        )

    def _temperature_and_threshold(self, family: Family) -> tuple[float, float]:
        calibration = self._models.risk.calibrations.get(QUESTION, calibration_name(family)) or Calibration()
        return calibration.temperature, self._threshold or threshold_for(calibration, self._max_miss)
