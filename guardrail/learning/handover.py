"""Whose labels set the threshold of one of the user's own gates, and how many more a person has to give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from guardrail.gates import Gate
from guardrail.learning.labelled import MACHINES, Labelled
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import NEVER, Calibration, breaks_bound, fewest_rows


@dataclass(frozen=True)
class Handover:
    """The rows that set a gate's threshold: the judge's at first, and a person's once there are enough."""

    rows: list[Labelled]  # all of them; only those that count towards the threshold are still `random`
    calibrating: list[Labelled]
    labels_wanted: int | None  # before a person's labels set the threshold; None if the model errs too often for that

    @classmethod
    def of(cls, gate: Gate[Any], held_out: CalibratedModel, rows: list[Labelled]) -> "Handover":
        """Uses a person's random sample alone as soon as it is large enough, since the judge's mistakes count as the
        model's.

        The sample is also used alone if it shows that the judge's labels would set too loose a threshold.
        """
        sample = persons_sample(rows)
        [by_person] = gate.calibrate(sample, held_out, Calibration())
        wanted = labels_wanted(by_person, gate.bound)
        if not any(row.random and row.by in MACHINES for row in rows):
            return cls(rows, rows, wanted)
        if wanted != 0 and not _refutes(by_person, gate.calibrate(rows, held_out, Calibration())[0], gate.bound):
            return cls(rows, rows, wanted)
        sampled = set(map(id, sample))
        return cls([replace(row, random=id(row) in sampled) for row in rows], sample, wanted)


def persons_sample(rows: Sequence[Labelled]) -> list[Labelled]:
    """Returns the random rows that a person labelled.

    A model's rows are left out if the person left all its unsure ones to the judge, since theirs are then only the easy
    ones.
    """
    by_people = [row for row in rows if row.random and row.by not in MACHINES]
    left_to_judge = {row.model for row in rows if row.random and row.by in MACHINES}
    left_to_judge -= {row.model for row in by_people if not row.was_confident}
    return [row for row in by_people if row.model not in left_to_judge]


def labels_wanted(calibration: Calibration, bound: float) -> int | None:
    """About how many more random labels would show the bound for the surer half of the answers."""
    if calibration.error_threshold(bound) != NEVER:
        return 0
    ranked, fewest = _ranked(calibration), fewest_rows(0, bound)
    surer = ranked[: max(len(ranked) // 2, fewest if len(ranked) >= fewest else 0)]
    errors = sum(is_wrong for _, is_wrong in surer)
    if errors > bound * max(len(surer), fewest):
        return None
    return max(2 * fewest_rows(errors, bound) - len(ranked), fewest // 2, 1)


def _refutes(by_person: Calibration, by_all: Calibration, bound: float) -> bool:
    """Whether the person's labels break the bound within the share of answers that `by_all` would act on."""
    local = sum(score >= by_all.error_threshold(bound) for score, _ in _ranked(by_all)) / max(by_all.rows, 1)
    surest = _ranked(by_person)[: round(local * by_person.rows)]
    return breaks_bound(sum(is_wrong for _, is_wrong in surest), len(surest), bound)


def _ranked(calibration: Calibration) -> list[tuple[float, bool]]:
    """The probability of each held-out answer and whether it was wrong, surest first."""
    scores = calibration.scores
    return sorted(((score, name == "wrong") for name in scores for score in scores[name]), reverse=True)
