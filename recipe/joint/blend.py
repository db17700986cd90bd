"""Fits the weights with which the two models' scores are added."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from guardrail.gates import custom
from guardrail.models.blend import Blend, Weights, suits_joint_model
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import softmax
from guardrail.questions import Array
from recipe.joint.cases import plain
from recipe.joint.families import Family

_CASES_PER_FAMILY = 10
_TYPES = ("noul", "score", "choice")


def fit_weights(prose: CalibratedModel, folder: Path, families: Sequence[Family]) -> Weights:
    """The least log loss on families that the joint model has not seen. Their answers take turns."""
    parts = [Blend(prose.model, folder, dict.fromkeys(_TYPES, each)) for each in ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0))]
    rows = defaultdict(list)
    suited = [family for family in families if suits_joint_model(family.questions[0])]
    for case in (case for family in suited for case in plain(family, _CASES_PER_FAMILY)):
        calibration = custom.calibration_for(case.question, prose)
        spelling, slots, joint = (
            custom.score(case.state, case.question, CalibratedModel(part, prose.calibrations), calibration).scores[0]
            / calibration.temperature
            for part in parts
        )
        rows[case.question.type].append((spelling, np.array([slots, joint]) - spelling, case.answer))
    return {kind: _best(found) for kind, found in rows.items()}


def _best(rows: Sequence[tuple[Array, Array, int]]) -> tuple[float, float]:
    def loss(weights: Array) -> float:
        return -float(np.mean([np.log(softmax(fixed + weights @ scores)[right]) for fixed, scores, right in rows]))

    of_slots, of_joint = minimize(loss, np.ones(2) / 2, bounds=[(0, 3)] * 2).x.round(2).tolist()
    return of_slots, of_joint
