"""The risk model's calibrated view of one part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, get_args

import numpy as np

from guardrail.calls.effects import EFFECTS, HARMLESS, QUESTION, Effect, most_severe
from guardrail.calls.parts import Part
from guardrail.gates.risk.render import RENDERING
from guardrail.models import Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, softmax
from guardrail.models.ngrams import first_stage
from guardrail.models.text import is_latin
from guardrail.policy.schema import Risk
from guardrail.questions import Array

# Each has its own temperature. Commands share their held-out scores, whether or not the model knows their program.
Family = Literal["shell", "unfamiliar", "tools"]

_NAMED_FOR_LOOKING = re.compile(
    r"\b(?:get|list|search|find|describe|show|view|validate|check|count|analy[sz]e|translate)\b"
)
_WORD = re.compile(r"[^\W\d_]{3,}")
_FEWEST_UNKNOWN, _MOST_UNKNOWN = 3, 0.55
_DOUBT_PER_MISS = {"shell": 5, "tools": 5, "unfamiliar": 2.5}  # by default, floors of 0.9 and 0.95
_LONGEST_CACHED = 1000
_PLAIN_STATE = re.compile(r'(?!.* : )[^"]{1,120}')  # short, with no quoted text, and no target or `sudo` in front
_CLEAR_EFFECT = 0.9
_USUAL_MAX_MISS = 0.02  # the default policy's


def family_of(part: Part, known_programs: frozenset[str]) -> Family:
    if part.kind == "tool":
        return "tools"
    is_projects_own = not part.words[0].text.startswith("/") and "/" in part.words[0].text
    return "shell" if part.kind != "command" or is_projects_own or part.program in known_programs else "unfamiliar"


def is_foreign(family: Family, state: str, reading: Reading, known_words: frozenset[str]) -> bool:
    """Whether most words of a tool's heading, or of its whole call, are ones that the model was not trained on.

    Commands are jargon anyway, and a tool that is named for looking may be given text in any language.
    """
    if family != "tools" or _NAMED_FOR_LOOKING.search(state.partition(":")[0]):
        return False
    if not known_words:
        return not reading.familiar
    text = re.sub(r"⟨\w+⟩|\b\w*\d\w*", " ", state[len("tool") : 2000].lower())
    for piece in (text.partition(" | ")[0], text):
        words = set(_WORD.findall(piece))
        unknown = sum(word not in known_words for word in words)
        if not is_latin(piece) or (unknown >= _FEWEST_UNKNOWN and unknown > _MOST_UNKNOWN * len(words)):
            return True
    return False


def first_look(risk: CalibratedModel, family: Family, state: str) -> Array | None:
    """The first stage's probabilities, if the part is a plain use of a known program that clearly reads or works."""
    if family != "shell" or not _PLAIN_STATE.fullmatch(state):
        return None
    chances = first_stage(risk.model, state, QUESTION)
    return chances if chances is not None and chances[: len(HARMLESS)].max() > _CLEAR_EFFECT else None


def calibration_name(family: Family) -> str:
    return f"{family}-{RENDERING}"


def calibration_of(risk: CalibratedModel, family: Family) -> Calibration:
    """A model that a user trained with an earlier release keeps the calibration that it was saved with."""
    names = (f"{family}-{rendering}" for rendering in range(int(RENDERING), 0, -1))
    return next(filter(None, (risk.calibrations.get(QUESTION, name) for name in names)), Calibration())


def bounding_family(family: Family) -> Family:
    """Returns the family whose held-out scores set this family's threshold."""
    return "tools" if family == "tools" else "shell"


def threshold_for(calibration: Calibration, max_miss: float, family: Family = "shell") -> float:
    """The loosest threshold that keeps allowed risky calls within the bound, and `destroy` calls within half.

    Most held-out risky calls are plain ones, which would let it sink to 0.5, so it also has a floor.
    """
    floor = max(0.5, 1 - _DOUBT_PER_MISS[family] * max_miss)
    return max(
        floor, calibration.miss_threshold("risky", max_miss), calibration.miss_threshold("destroy", max_miss / 2)
    )


@dataclass(frozen=True)
class Estimate:
    probabilities: Array  # in the order of EFFECTS
    threshold: float  # above it, the model allows
    unread: str | None = None
    unsure: str | None = None
    is_held_back: bool = False  # only because audits have raised the threshold

    @property
    def by_effect(self) -> dict[str, float]:
        return dict(zip(EFFECTS, self.probabilities.tolist(), strict=True))

    @cached_property
    def harmless(self) -> float:
        return float(self.probabilities[: len(HARMLESS)].sum())

    def of(self, effect: Effect) -> float:
        return float(self.probabilities[EFFECTS.index(effect)])

    def tightened(self, floor: float) -> "Estimate":
        """Returns the estimate with its threshold raised to `floor`, which audits require."""
        if floor <= self.threshold:
            return self
        return replace(self, threshold=floor, is_held_back=self.threshold < self.harmless <= floor)

    def stays_within(self, effect: Effect) -> bool:
        chance = self.probabilities[: EFFECTS.index(effect) + 1].sum()
        return bool(chance > self.threshold) and not (self.unread or self.unsure)


class Scorer:
    """Parts repeat often, so their estimates are cached. Raises ModelError where the model cannot be used.

    The first stage settles the parts that it is sure of. Its cut was calibrated under the default threshold, so a
    stricter one, from the policy or from audits, sends every part to the encoder.
    """

    def __init__(self, risk: CalibratedModel, settings: Risk) -> None:
        self.risk = risk
        self._calibrations = {family: calibration_of(risk, family) for family in get_args(Family)}
        self._thresholds = {
            family: settings.threshold
            or threshold_for(self._calibrations[bounding_family(family)], settings.max_miss, family)
            for family in get_args(Family)
        }
        self._usual_threshold = threshold_for(self._calibrations["shell"], _USUAL_MAX_MISS)
        self._cached = lru_cache(8192)(self._estimate)

    def estimate(self, part: Part, state: str, side_views: Sequence[str] = (), floor: float = 0.0) -> Estimate:
        """A side view counts only where it is plainly risky. `floor` is the least threshold that audits require."""
        family = family_of(part, self.risk.programs)
        may_settle = max(self._thresholds[family], floor) <= self._usual_threshold
        whole = self._of(family, state, may_settle)
        if side_views:
            sides = [self._of(family, text, may_settle) for text in side_views]
            risky = [side.probabilities for side in sides if side.harmless <= 0.5]
            unread = next(filter(None, (estimate.unread for estimate in (whole, *sides))), None)
            if risky or unread:
                worst = most_severe(np.array([whole.probabilities, *risky]))
                whole = replace(whole, probabilities=worst, unread=unread)
        return whole.tightened(floor)

    def _of(self, family: Family, state: str, may_settle: bool) -> Estimate:
        return (self._cached if len(state) <= _LONGEST_CACHED else self._estimate)(family, state, may_settle)

    def _estimate(self, family: Family, state: str, may_settle: bool) -> Estimate:
        calibration, threshold = self._calibrations[family], self._thresholds[family]
        cut = calibration.sure if may_settle else None
        if cut and (chances := first_look(self.risk, family, state)) is not None:
            settled = Estimate(chances, threshold)
            if settled.harmless > cut:
                return settled
        [reading] = self.risk.model.score([state], QUESTION)
        return Estimate(
            most_severe(softmax(reading.scores, calibration.temperature)),
            threshold,
            unread=None if reading.whole else "it is longer than the model reads",
            unsure=reading.doubt
            or ("it is not in English" if is_foreign(family, state, reading, self.risk.words) else None),
        )
