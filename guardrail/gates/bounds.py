"""Whether reviewed rows show that a gate keeps its bound on this user's traffic."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from guardrail.gates import Gate, Trial
from guardrail.models.calibration import breaks_bound, error_threshold, errors_within_bound
from guardrail.verdict import Cause, Verdict

TIGHTENED = "audits have tightened this gate's threshold"
UNTIGHTENED = -1.0  # the floor that every score clears


@dataclass(frozen=True)
class Audit:
    """A gate's record on the rows that were picked at random and labelled by a person."""

    gate: Gate[Any]
    trials: list[Trial]

    @classmethod
    def of(cls, gate: Gate[Any], labelled: Iterable[tuple[Any, Mapping[str, Any]]]) -> "Audit":
        """Builds the audit from pairs of a label and the verdict as the log holds it."""
        trials = (
            gate.trial(label, verdict) for label, logged in labelled if (verdict := _models_own(gate.name, logged))
        )
        return cls(gate, list(filter(None, trials)))

    @property
    def bound(self) -> float:
        return self.gate.bound

    @property
    def errors(self) -> int:
        return sum(trial.failed for trial in self.trials)

    @property
    def is_broken(self) -> bool:
        """Whether there are more errors than chance would explain under the bound."""
        return breaks_bound(self.errors, len(self.trials), self.bound)

    @property
    def floor(self) -> float:
        """The score that the model must now exceed to act alone. From 1 on, everything escalates."""
        if not self.is_broken:
            return UNTIGHTENED
        right, wrong = ([t.score for t in self.trials if t.failed == failed] for failed in (False, True))
        if self.gate.miss:
            return sorted(wrong, reverse=True)[max(errors_within_bound(len(self.trials), self.bound), 0)]
        return error_threshold(right, wrong, self.bound)

    @property
    def warning(self) -> str:
        remedy = "escalates everything" if self.floor >= 1 else f"acts alone only above {self.floor:.3%}"
        return (
            f"Audits show that `{self.gate.name}` breaks its bound of {self.bound:.1%} ({self.errors} errors in "
            f"{len(self.trials)}), so it {remedy} until `guardrail train` improves it."
        )


def _models_own(gate: str, logged: Mapping[str, Any]) -> Verdict | None:
    """Rebuilds the verdict as it was before the judge or a person answered, or returns None if a rule gave it.

    A verdict that escalated only because the gate was tightened counts as confident. Otherwise a tightened gate would
    show no errors, and would be loosened again.
    """
    if not (chances := logged.get("probabilities")) or logged["decided_by"] == "rule":
        return None
    held_back = bool(logged.get("held_back"))
    return Verdict(
        gate=gate,
        decided_by="model",
        reason="",
        answer=max(chances, key=chances.__getitem__),
        probabilities=chances,
        confident=logged["confident"] or held_back,
        action=logged.get("local_action") or logged["action"],
        cause=Cause.TIGHTENED if held_back else Cause.MODEL,
        offered=logged.get("offered"),
    )
