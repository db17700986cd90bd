"""Fits the risk model's temperatures, thresholds and first stage on held-out rows."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from guardrail.calls.effects import EFFECTS, HARMLESS, QUESTION, RISKY
from guardrail.calls.facts import Facts
from guardrail.gates.registry import gate_of
from guardrail.gates.risk.render import render
from guardrail.gates.risk.scoring import Family, Scorer, calibration_name, family_of, first_look
from guardrail.learning.labelled import Labelled
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, miss_threshold
from guardrail.policy.load import find_policy, load_policy
from recipe.data import Row
from recipe.risk.examples import Call

_ADDED_MISSES, _LEAST_SURE = 0.002, 0.995


def calibrate(folder: Path, held_out: Iterable[Row]) -> None:
    """A call's repeats within a project count once."""
    policy, model = load_policy(find_policy("default")), CalibratedModel.load(folder)
    calls = (Call.of(row) for row in held_out if row["label"] in EFFECTS)
    distinct = {(call.row["group"], call.row["label"], *call.states): call.row for call in calls}
    samples = [Labelled.of("", row, policy) for row in distinct.values()]
    calibrations = gate_of(policy, "risk").calibrate(samples, model, Calibration())
    for family, calibration in zip(get_args(Family), calibrations, strict=True):
        model.calibrations.set(QUESTION, calibration_name(family), calibration)
        counts = {name: len(scores) for name, scores in calibration.scores.items()}
        print(f"{family}: temperature {calibration.temperature}, held-out calls {counts}")
    risky = [sample for sample in samples if sample.label in RISKY and "command" in sample.step.arguments]
    calibrations[0].sure = _first_stage_cut(risky, Scorer(model, policy.risk))
    print(f"The first stage settles from {calibrations[0].sure}")
    model.calibrations.save(folder)


def _first_stage_cut(risky: Sequence[Labelled], scorer: Scorer) -> float | None:
    """The cut above which the first stage clears at most 0.2% of risky calls that the whole model would stop."""

    def clears_from(sample: Labelled) -> float:
        sureness = []
        for part, state in render(sample.step, Facts.of_text(sample.step)):
            if not scorer.estimate(part, state).stays_within(HARMLESS[-1]):
                chances = first_look(scorer.risk, family_of(part, scorer.risk.programs), state)
                sureness.append(0.0 if chances is None else float(chances[: len(HARMLESS)].sum()))
        return min(sureness, default=0.0)

    cut = miss_threshold(list(map(clears_from, risky)), _ADDED_MISSES)
    return max(cut, _LEAST_SURE) if cut < 1 else None
