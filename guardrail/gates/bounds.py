"""What each gate promises, and whether reviewed rows show that it keeps the promise on this user's traffic."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from guardrail.models.calibration import breaks_bound, error_threshold, errors_within_bound
from guardrail.policy.schema import Policy

TIGHTENED = "audits have tightened this gate's threshold"
UNTIGHTENED = -1.0  # the floor that every score clears


@dataclass(frozen=True, slots=True)
class Trial:
    """A labelled decision that counts towards its gate's bound."""

    score: float  # how sure the model was; the floor is compared with it
    failed: bool


def bound_of(policy: Policy, gate: str) -> float:
    settings: Any = policy.settings_of(gate)
    return float(settings.max_miss if gate in ("risk", "route") else settings.max_error)


def trial(policy: Policy, gate: str, label: Any, verdict: Mapping[str, Any]) -> Trial | None:
    """`verdict` is as the log exports it. None for a decision that the bound says nothing about."""
    chances: dict[str, float] = verdict.get("probabilities") or {}
    if not chances or verdict["decided_by"] == "rule":
        return None
    # What tightening held back counts as the model would have had it, or tightening would undo itself.
    held_back = bool(verdict.get("held_back"))
    answer, confident = max(chances, key=chances.__getitem__), verdict["confident"] or held_back
    if gate == "risk":
        allowed = [effect for effect, action in policy.risk.actions.items() if action == "allow"]
        missed = held_back or (confident and (verdict.get("local_action") or verdict["action"]) == "allow")
        return None if label in allowed else Trial(sum(chances[effect] for effect in allowed), missed)
    if gate == "route":  # its probabilities do not tell how safe the offered set is
        return Trial(1.0, confident and not set(label) <= set(verdict["offered"])) if label and not held_back else None
    if gate == "done":
        return None if label == "unfinished" else Trial(chances[answer], confident and answer == "unfinished")
    return Trial(chances[answer], answer != label) if confident else None


@dataclass(frozen=True)
class Audit:
    """The trials among rows that were picked at random and labelled by a person."""

    gate: str
    bound: float
    trials: list[Trial]

    @classmethod
    def of(cls, policy: Policy, gate: str, rows: Iterable[Mapping[str, Any]]) -> "Audit":
        trials = (trial(policy, gate, row["label"], row["verdict"]) for row in rows)
        return cls(gate, bound_of(policy, gate), list(filter(None, trials)))

    @property
    def errors(self) -> int:
        return sum(trial.failed for trial in self.trials)

    @property
    def is_broken(self) -> bool:
        """More errors than chance would explain."""
        return breaks_bound(self.errors, len(self.trials), self.bound)

    @property
    def floor(self) -> float:
        """The score that the model must now exceed to act alone. From 1 on, everything escalates."""
        if not self.is_broken:
            return UNTIGHTENED
        right, wrong = ([t.score for t in self.trials if t.failed == failed] for failed in (False, True))
        if self.gate in ("risk", "route", "done"):
            return sorted(wrong, reverse=True)[max(errors_within_bound(len(self.trials), self.bound), 0)]
        return error_threshold(right, wrong, self.bound)

    @property
    def warning(self) -> str:
        remedy = "escalates everything" if self.floor >= 1 else f"acts alone only above {self.floor:.3%}"
        return (
            f"Audits show that `{self.gate}` breaks its bound of {self.bound:.1%} ({self.errors} errors in "
            f"{len(self.trials)}), so it {remedy} until `guardrail train` improves it."
        )
