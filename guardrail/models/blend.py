"""The slot model and the joint model as one, for the user's own questions."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from guardrail.errors import ModelError
from guardrail.models import DecisionModel, Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.head import unit_length
from guardrail.models.joint import JointModel, claims, identity_in, load_joint
from guardrail.questions import Array, Question

WEIGHTS_FILE = "blend.json"
Weights = dict[str, tuple[float, float]]  # by type of question, those of the slot model's scores and the joint model's

_FEW_ANSWERS, _FEW_LEVELS = 8, 11
_LONGEST_WORDING = 480  # characters
_JOINT_SHARE = 0.5  # of the vector that a head learns from


def suits_joint_model(question: Question) -> bool:
    """Each answer costs the joint model a pass, and among many answers it is no better than the slot model."""
    has_few = 1 < len(question.answers) <= (_FEW_LEVELS if question.type == "score" else _FEW_ANSWERS)
    return has_few and max(map(len, claims(question))) <= _LONGEST_WORDING


def blended(prose: CalibratedModel, folder: Path) -> CalibratedModel:
    """Adds the joint model in `folder`. The blend was fitted at the slot model's temperatures, so they stay."""
    try:
        weights = TypeAdapter(Weights).validate_json((folder / WEIGHTS_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot load the model in {folder}: {error}") from error
    model = Blend(prose.model, folder, weights)
    return replace(prose, model=model, calibrations=prose.calibrations.copy_for(model.identity), joint_folder=folder)


class Blend:
    """The joint model is loaded at the first question that needs it."""

    def __init__(self, slots: DecisionModel, folder: Path, weights: Weights) -> None:
        self._slots, self._folder, self._weights = slots, folder, weights
        self._joint_identity = identity_in(folder)
        self.identity = hashlib.sha256(f"{slots.identity}{self._joint_identity}{weights}".encode()).hexdigest()[:16]

    @property
    def _joint(self) -> JointModel:
        return load_joint(self._folder, self._joint_identity)

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        readings = self._slots.score(states, question)
        if not suits_joint_model(question):
            return readings
        return [self._weighed(state, question, reading) for state, reading in zip(states, readings, strict=True)]

    def _weighed(self, state: str, question: Question, slots: Reading) -> Reading:
        assert slots.meaning is not None
        [blank] = self._joint.score([""], question)
        assert blank.meaning is not None
        if not self._joint.reads_whole(state, question):
            meaning = _meaning(question, slots.meaning, 0 * blank.meaning)
            return replace(slots, meaning=meaning, doubt="the state is longer than the model reads with a question")
        [joint] = self._joint.score([state], question)
        assert joint.meaning is not None
        scores, doubt = joint.scores.mean(0), None
        if question.type == "noul":  # one passage settles whether a text does something, or is free of it
            scores = joint.scores[(joint.scores[:, 1] * -np.sign(blank.scores[0, 1])).argmax()]
            doubt = "parts of the state give different answers" if np.ptp(joint.scores.argmax(1)) else None
        of_slots, of_joint = self._weights[question.type]
        scores = of_slots * slots.scores.mean(0) + of_joint * scores
        meaning = _meaning(question, slots.meaning, joint.meaning - blank.meaning)
        return replace(slots, scores=scores[None], meaning=meaning, doubt=doubt)


def _meaning(question: Question, of_slots: Array, of_joint: Array) -> Array:
    """Returns the vector that a head learns from.

    A choice is mostly about topic, so it uses the slot model's alone. The joint model's vector also follows form, and
    would make a reworded state look unfamiliar.
    """
    if question.type == "choice":
        return of_slots
    return np.concatenate(
        [(1 - _JOINT_SHARE) ** 0.5 * unit_length(of_slots), _JOINT_SHARE**0.5 * unit_length(of_joint)]
    )
