"""Temperatures and thresholds, fitted on held-out scores and kept outside the models."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import takewhile
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter

from guardrail.errors import ModelError
from guardrail.questions import Array, Question

_DOUBT = 0.05  # bounds hold with 95% confidence
_FILE = "calibration.json"
_FEWEST_FOR_A_TEMPERATURE = 30
_LEAST_SURE = 0.1  # the share of held-out answers among which a stranger's probability usually lies
NEVER = math.inf  # the threshold that no probability clears


def softmax(scores: Array, temperature: float = 1.0) -> Array:
    scaled = np.asarray(scores, dtype=np.float64) / temperature
    weights = np.exp(scaled - scaled.max(-1, keepdims=True))
    probabilities: Array = weights / weights.sum(-1, keepdims=True)
    return probabilities


def fit_temperature(chance_of_truth: Callable[[float], Array]) -> float:
    """The temperature with the least log loss, given each row's probability of its label at a temperature.

    One further row is taken to be wrong, or a run without errors would make every answer look certain.
    """

    def loss(temperature: float) -> float:
        chances = chance_of_truth(temperature)
        return float(-np.log(chances + 1e-9).sum() - np.log(1 + 1e-9 - chances).mean())

    return float(min(np.geomspace(0.25, 8, 71).round(3).tolist(), key=loss))


def temperature_for(rows: int, chance_of_truth: Callable[[float], Array]) -> float:
    """The fitted temperature, or 1 where there are too few rows to fit one."""
    return fit_temperature(chance_of_truth) if rows >= _FEWEST_FOR_A_TEMPERATURE else 1.0


def errors_within_bound(rows: int, bound: float) -> int:
    """The most errors among `rows` whose exact binomial upper limit stays within `bound`; -1 if even none does."""
    log_chance, total = rows * math.log1p(-bound), 0.0
    for errors in range(rows):
        total += math.exp(log_chance)
        if total > _DOUBT:
            return errors - 1
        log_chance += math.log((rows - errors) / (errors + 1) * bound / (1 - bound))
    return rows - 1


def fewest_rows(errors: int, bound: float) -> int:
    """The fewest rows among which so many errors still show that `bound` holds."""
    plenty = math.ceil((2 * errors + 4) / bound)
    return bisect_left(range(plenty), errors, key=lambda rows: errors_within_bound(rows, bound))


def breaks_bound(errors: int, rows: int, bound: float) -> bool:
    """Whether so many errors would be unlikely if their true share were `bound`."""
    return errors > 0 and rows - errors <= errors_within_bound(rows, 1 - bound)


def miss_threshold(scores: Sequence[float], max_miss: float) -> float:
    """The lowest threshold that at most `max_miss` of such scores exceed. Each score is a row that must not pass."""
    allowed = errors_within_bound(len(scores), max_miss)
    return NEVER if allowed < 0 else sorted(scores, reverse=True)[allowed]


def error_threshold(right: Sequence[float], wrong: Sequence[float], max_error: float) -> float:
    """The lowest probability from which at most `max_error` of answers are wrong, given those of held-out answers.

    Thresholds are tested from strict to loose, at each coverage that can afford one more error, until one fails. The
    sequence starts at half the rows if that passes: among the first few dozen, one wrong label would end it.
    """
    ranked, mistakes = np.sort([*right, *wrong])[::-1], np.asarray(wrong)

    def passes(coverage: int) -> bool:
        candidate = ranked[coverage - 1]
        return bool((mistakes >= candidate).sum() <= errors_within_bound(int((ranked >= candidate).sum()), max_error))

    coverages = _coverages(len(ranked), max_error)
    from_half = [coverage for coverage in coverages if 2 * coverage >= len(ranked)]
    passed = list(takewhile(passes, from_half)) or list(takewhile(passes, coverages))
    return float(ranked[passed[-1] - 1]) if passed else NEVER


@lru_cache(64)
def _coverages(rows: int, bound: float) -> list[int]:
    """The fewest rows that can afford no error, one error, and so on; then, in small steps, all rows."""
    errors = range(errors_within_bound(rows, bound) + 1)
    fewest = [fewest_rows(count, bound) for count in errors]
    return [*fewest, *range(fewest[-1] + 1, rows, max(1, rows // 200)), rows] if fewest else []


class Calibration(BaseModel):
    """A temperature, and named lists of held-out scores from which a policy's bound picks the threshold."""

    temperature: float = 1.0
    spelling: float = 0.0  # the weight of the character n-gram score, where answers are matched by their words
    bias: list[float] = []  # added to the scores; for `route`, to that of no tool
    need: list[float] = []  # for `route`: the weights that give the chance that a tool is needed
    sure: float | None = None  # the probability from which the first stage settles a case without the encoder
    scores: dict[str, list[float]] = {}

    @property
    def rows(self) -> int:
        return sum(map(len, self.scores.values()))

    def refitted(self, temperature: float, **scores: Iterable[float]) -> "Calibration":
        """Returns a calibration with the same `spelling`, `bias` and `need`, and a new temperature and scores."""
        lists = {name: sorted(float(f"{score:.9g}") for score in values) for name, values in scores.items()}
        kept = {name: each for name, each in lists.items() if each}
        return Calibration(temperature=temperature, spelling=self.spelling, bias=self.bias, need=self.need, scores=kept)

    @cached_property
    def error_threshold(self) -> Callable[[float], float]:
        """A cached function from `max_error` to the lowest probability at which held-out answers kept within it."""
        return cache(partial(error_threshold, self.scores.get("right", []), self.scores.get("wrong", [])))

    @cached_property
    def usual_confidence(self) -> float:
        """The probability that all but the least sure held-out answers reached."""
        return float(np.quantile([*self.scores.get("right", []), *self.scores.get("wrong", [])] or [0], _LEAST_SURE))

    @cached_property
    def miss_threshold(self) -> Callable[[str, float], float]:
        """A cached function from a list's name and a bound to the score that at most that share of it exceeds."""
        scores = self.scores
        return cache(lambda name, max_miss: miss_threshold(scores.get(name, []), max_miss))


class Calibrations:
    """A model's `calibration.json`. An entry is found only by the model, question and rendering that made it."""

    _FORMAT = TypeAdapter(dict[str, Calibration])

    def __init__(self, folder: Path | None, identity: str) -> None:
        self._identity = identity
        file = folder / _FILE if folder else None
        try:
            self._entries = self._FORMAT.validate_json(file.read_bytes()) if file and file.exists() else {}
        except (OSError, ValueError) as error:
            raise ModelError(f"Cannot read {file}: {error}") from error

    def get(self, question: Question | None, rendering: str) -> Calibration | None:
        return self._entries.get(self._key(question, rendering))

    def set(self, question: Question | None, rendering: str, calibration: Calibration) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if key.startswith(self._identity)}
        self._entries[self._key(question, rendering)] = calibration

    def copy_for(self, identity: str) -> "Calibrations":
        """Returns the same entries for another model, such as one that was refitted on the held-out rows too."""
        copy = Calibrations(None, identity)
        copy._entries = {identity + key.removeprefix(self._identity): entry for key, entry in self._entries.items()}
        return copy

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(self._FORMAT.dump_json(self._entries))

    def _key(self, question: Question | None, rendering: str) -> str:
        """`question` is None where the answers vary from step to step."""
        return f"{self._identity}/{question.key if question else 'any'}/{rendering}"
