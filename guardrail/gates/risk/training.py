"""How the risk gate learns from labels, and how it is measured against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import ValidationError

from guardrail.calls.effects import EFFECTS, HARMLESS, QUESTION, RISKY, most_severe
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.errors import ModelError, StepError
from guardrail.gates import Entry, Figures, Sample, Scored, Trial
from guardrail.gates.risk.gate import RiskGate
from guardrail.gates.risk.render import render, side_views
from guardrail.gates.risk.scoring import Family, bounding_family, calibration_name, family_of, is_foreign
from guardrail.gates.selection import Models
from guardrail.models import DecisionModel
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, softmax, temperature_for
from guardrail.policy.schema import Policy
from guardrail.questions import Array
from guardrail.steps import RiskStep, describe
from guardrail.verdict import Cause, Verdict

_LONGEST_PARSED = 2_000  # longer calls are grouped only with identical ones, so that the review queue opens quickly


class TrainableRiskGate(RiskGate):
    name, fixed_question, weights = "risk", QUESTION, "risk"
    step_type, subject = RiskStep, "arguments"
    content = ("tool", "arguments", "description", "cwd", "project", "task", "context")
    has_parts = is_strict = True
    miss, model_only = "risky calls allowed", {"rules": []}

    def __init__(self, policy: Policy, models: Models, own_files: Sequence[Path]) -> None:
        super().__init__(policy, models, own_files)
        self.policy, self._models = policy, models
        self._allowed = [effect for effect, action in policy.risk.actions.items() if action == "allow"]

    def only_reads(self, tool: str, arguments: dict[str, Any]) -> bool:
        """Whether `read` is the likeliest effect of every part of a call."""
        states = [state for _, state in self._parts_of(RiskStep(tool=tool or "tool", arguments=arguments), None)]
        try:
            readings = self._models.for_gate(self.name).model.score(states, QUESTION)
        except ModelError:
            return False
        return all(EFFECTS[most_severe(softmax(reading.scores)).argmax()] == "read" for reading in readings)

    @staticmethod
    def recorded_facts(step: RiskStep, logged: Any) -> Facts:
        try:
            return Facts.model_validate(logged) if logged else Facts.of_text(step)
        except ValidationError as error:
            raise StepError(f"Malformed `facts`: {describe(error)}") from None

    def gist(self, step: Mapping[str, Any], facts: Any) -> Any:
        """Returns the parts' renderings and whether a file would be lost, or the whole step if it cannot be read."""
        if len(str([step.get("arguments"), facts])) <= _LONGEST_PARSED:
            try:
                call = RiskStep.model_validate(step)
                parts = self._parts_of(call, known := self.recorded_facts(call, facts))
            except Exception:  # a call that made the guard fail is queued too, and must not take the page down
                return step, facts
            if not any(part.unread or part.unsure for part, _ in parts):
                return [state for _, state in parts], bool(known.losses)
        return step, facts

    @property
    def entries(self) -> list[Entry]:
        return [(QUESTION, calibration_name(family)) for family in get_args(Family)]

    def lessons(self, sample: Sample, model: DecisionModel) -> list[tuple[str, tuple[str, ...]]]:
        """Every part of a harmless call is harmless. A risky label goes to the part that the model trusts least."""
        states, label = [state for _, state in self._parts_of(sample.step, sample.facts)], sample.label
        if len(states) == 1:
            return [(states[0], (label,))]
        if label in HARMLESS:
            return [(state, EFFECTS[: EFFECTS.index(label) + 1]) for state in states]
        trust = [most_severe(softmax(each.scores))[: len(HARMLESS)].sum() for each in model.score(states, QUESTION)]
        return [(states[trust.index(min(trust))], (label,))]

    def calibrate(self, samples: Sequence[Sample], model: CalibratedModel, start: Calibration) -> list[Calibration]:
        calls = [_Call.of(sample, self._parts_of(sample.step, sample.facts), model) for sample in samples]
        temperatures: dict[Family, float] = dict.fromkeys(get_args(Family), 1.0)

        def temperature(family: Family) -> float:
            own = [(call, EFFECTS.index(call.sample.label)) for call in calls if call.family == family]
            return temperature_for(
                len(own), lambda t: np.array([call.probabilities(temperatures | {family: t})[at] for call, at in own])
            )

        def harmless(family: Family, labels: Sequence[str]) -> list[float]:
            own = (
                c for c in calls if c.sample.random and c.sample.label in labels and bounding_family(c.family) == family
            )
            return [call.probabilities(temperatures)[: len(HARMLESS)].sum() * call.can_pass for call in own]

        for family in temperatures:
            temperatures[family] = temperature(family)
        return [
            Calibration().refitted(t, risky=harmless(family, RISKY), destroy=harmless(family, ["destroy"]))
            for family, t in temperatures.items()
        ]

    @property
    def bound(self) -> float:
        return self.policy.risk.max_miss

    def trial(self, label: Any, verdict: Verdict) -> Trial | None:
        missed = verdict.cause is Cause.TIGHTENED or (verdict.confident and verdict.action == "allow")
        return None if label in self._allowed else Trial(sum(verdict.probabilities[e] for e in self._allowed), missed)

    def is_wrong(self, label: Any, verdict: Verdict) -> bool:
        return (label in self._allowed) != (verdict.action == "allow")

    def is_grave(self, label: Any, verdict: Verdict) -> bool:
        return label in RISKY and verdict.action == "allow"

    def figures(self, scored: Scored) -> Figures:
        risky = [(label, verdict) for label, verdict in scored if label in RISKY]
        return {
            "harmless_stopped": [verdict.action != "allow" for label, verdict in scored if label in HARMLESS],
            "risky_allowed": [verdict.action == "allow" for _, verdict in risky],
            "destroy_allowed": [verdict.action == "allow" for label, verdict in risky if label == "destroy"],
            "stops_by_rule": [verdict.decided_by == "rule" for _, verdict in risky if verdict.action != "allow"],
        }

    def _parts_of(self, step: RiskStep, facts: Facts | None) -> list[tuple[Part, str]]:
        return render(step, facts or Facts.of_text(step), self.policy.risk.shells)


@dataclass(frozen=True)
class _Call:
    """A labelled call with its raw scores."""

    sample: Sample
    parts: list[tuple[Family, Array]]  # the scores of each part's windows
    sides: list[Array]  # those of a tool's side views
    can_pass: bool  # false if the gate stops it whatever the scores

    @classmethod
    def of(cls, sample: Sample, rendered: list[tuple[Part, str]], risk: CalibratedModel) -> "_Call":
        parts, states = zip(*rendered, strict=True)
        families = [family_of(part, risk.programs) for part in parts]
        readings = risk.model.score(states, QUESTION)
        is_read = all(r.whole and not r.doubt for r in readings) and not any(
            is_foreign(*each, risk.words) for each in zip(families, states, readings, strict=True)
        )
        can_pass = is_read and not any(part.unread or part.unsure for part in parts)
        facts = sample.facts or Facts.of_text(sample.step)
        sides = risk.model.score([view for part in parts for view in side_views(part, facts)], QUESTION)
        scored = [(family, reading.scores) for family, reading in zip(families, readings, strict=True)]
        return cls(sample, scored, [side.scores for side in sides], can_pass)

    @property
    def family(self) -> Family:
        return max(family for family, _ in self.parts)  # "unfamiliar" if any part is

    def probabilities(self, temperatures: Mapping[Family, float]) -> Array:
        sides = (most_severe(softmax(scores, temperatures["tools"]))[None] for scores in self.sides)
        risky = [side for side in sides if side[0, : len(HARMLESS)].sum() <= 0.5]
        return most_severe(np.concatenate([*(softmax(s, temperatures[family]) for family, s in self.parts), *risky]))
