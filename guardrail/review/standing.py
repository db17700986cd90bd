"""Whether a gate keeps its bound, by the random samples that a person has labelled."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sql

from guardrail.errors import ModelError
from guardrail.gates import Gate
from guardrail.gates.audits import reviewed
from guardrail.gates.bounds import Audit
from guardrail.gates.registry import gate_of
from guardrail.guard import Guard
from guardrail.learning.handover import labels_wanted
from guardrail.models.calibration import Calibration, fewest_rows
from guardrail.models.store import INDEX_FILE
from guardrail.storage.log import DecisionLog, Row, timestamp
from guardrail.storage.scope import Scope
from guardrail.storage.tables import decisions
from guardrail.storage.traffic import Traffic
from guardrail.verdict import Verdict

_RECENT = 50  # the rows that tell which model is running


@dataclass(frozen=True)
class Standing:
    verdict: Literal["holds", "broken", "needs_labels"]
    headline: str
    details: list[str]
    bound: float
    errors: int
    trials: int
    labels_needed: int  # at the least
    judge_errors: int  # among the judge's labelled answers, of which the bound says nothing
    judge_trials: int


class GateLabels:
    """A person's labels on one gate's decisions."""

    def __init__(self, log: DecisionLog, guard: Guard, name: str, traffic: Traffic) -> None:
        self._guard, self._gate = guard, gate_of(guard.policy, name)
        self.rows = reviewed(log, guard.policy, name)
        self._random = [row for row in self.rows if row["random"]]
        model = self._model_in_use(log, traffic) if self._random else None
        self.samples = [row for row in self._random if row["model"] == model]

    def standing(self) -> Standing:
        audit = Audit.of(self._gate, ((row["review"], row) for row in self.samples))
        errors, trials, bound = audit.errors, len(audit.trials), audit.bound
        miss, enough = self._gate.miss or "confident answers wrong", fewest_rows(errors, bound)
        found, limit, needed = f"{errors:,} of {trials:,} {miss}", f"its bound of {100 * bound:g}%", 0
        verdict: Literal["holds", "broken", "needs_labels"] = "needs_labels"
        to_train = self._labels_for_a_threshold()
        if audit.is_broken:
            verdict, headline, details = "broken", "The bound is broken", [f"{found}.", audit.warning]
        elif trials >= enough:
            verdict, headline, details = "holds", "The bound holds", [f"{found}, which is within {limit}."]
        elif to_train is not None and not trials:
            needed, details = to_train, []
            headline = f"Needs about {_more_labels(needed)}" if needed else "Ready to train"
        else:
            needed = enough - trials
            headline = f"Needs at least {_more_labels(needed)}"
            details = [f"So far {found}." if trials else "No labelled random sample counts towards it yet."]
            if errors > bound * trials:
                details.append("That is above the bound, but could still be chance.")
            details.append(f"Showing that it keeps {limit} takes {enough:,} in all, with no new error.")
        judged = _judges_trials(self._gate, self.rows)
        if any(judged):
            details.append(
                f"The judge, which the bound does not cover, adds {sum(judged):,} of {len(judged):,} {miss}."
            )
        details += self._next_steps(to_train, is_settled=verdict != "needs_labels")
        return Standing(verdict, headline, details, bound, errors, trials, needed, sum(judged), len(judged))

    def _next_steps(self, to_train: int | None, *, is_settled: bool) -> list[str]:
        steps = []
        if not is_settled and (earlier := len(self._random) - len(self.samples)):
            steps.append(f"Your {earlier:,} labelled samples of other models do not count for the one in use.")
        if to_train:
            steps.append(
                f"For your labels to set this gate's threshold, label about {to_train:,} more of its random samples, "
                "and then run `guardrail train`."
            )
        elif to_train == 0:
            steps.append("You have labelled enough random samples to try for a threshold. Run `guardrail train`.")
        elif not is_settled and not self._guard.policy.audit:
            steps.append("The policy's `audit` is 0, so no samples are drawn.")
        return steps

    def _model_in_use(self, log: DecisionLog, traffic: Traffic) -> str | None:
        """The one that answered last, unless a training or a rollback has replaced it since."""
        name, kinds = self._gate.name, [kind for kind in traffic.kinds if kind.gate == self._gate.name]
        is_recent = decisions.c.number.in_(traffic.within(Scope()).newest(kinds, _RECENT))
        with log.database.transaction() as connection:
            recent = connection.execute(sql.select(decisions.c.time, decisions.c.model).where(is_recent)).all()
        time, model = max(((time, model) for time, model in recent if model), default=("", None))
        with suppress(OSError, ModelError):  # nothing was ever trained, or the gate's decisions report the fault
            changed = (self._guard.models.trained_for(name)[0].path / INDEX_FILE).stat().st_mtime
            if timestamp(datetime.fromtimestamp(changed, UTC)) >= time:
                return self._guard.models.for_gate(name).model.identity
        return model

    def _labels_for_a_threshold(self) -> int | None:
        """Counts down from what the last training asked for, or what a first one needs. None if none are needed."""
        settings = self._guard.policy.gates.get(self._gate.name)
        if not settings or settings.threshold is not None:
            return None
        try:
            _, trained = self._guard.models.trained_for(self._gate.name)
        except ModelError:  # the gate's decisions report it
            return None
        wanted = trained.audits_wanted if trained else labels_wanted(Calibration(), settings.max_error)
        return max(wanted - len(self._random), 0) if wanted else None


def _judges_trials(gate: Gate[Any], rows: list[Row]) -> list[bool]:
    """For each of its answers that could have been an error of the bound's kind, whether it was."""
    trials = []
    for row in rows:
        if row["decided_by"] == "judge" and row["probabilities"]:
            logged = {name: row[name] for name in ("answer", "probabilities", "action", "offered")}
            verdict = Verdict(gate=gate.name, confident=True, decided_by="judge", reason="", **logged)
            trials.append(gate.trial(row["review"], verdict))
    return [trial.failed for trial in trials if trial]


def _more_labels(count: int) -> str:
    return f"{count:,} more label{'s' * (count != 1)}"
