"""Training from the page, and what each training that is in use has changed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from guardrail._util import threads
from guardrail.errors import GuardrailError, StepError
from guardrail.gates.audits import reviewed
from guardrail.guard import Guard
from guardrail.learning.runs import Result, comparison_of, last_training, train_gates
from guardrail.learning.sources import logged_labels
from guardrail.learning.takeover import Training
from guardrail.models.store import Trained
from guardrail.review.outcomes import settler_of
from guardrail.review.overview import Rate
from guardrail.storage.log import DecisionLog
from guardrail.storage.scope import Scope, local_time
from guardrail.storage.traffic import Traffic


@dataclass
class Run:
    is_over: bool = False
    reports: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    problem: str | None = None


class Runs:
    """One training at a time, on a thread, since it may take minutes."""

    def __init__(self, log: DecisionLog, guard: Callable[[], Guard]) -> None:
        self._log, self._guard, self._lock = log, guard, threading.Lock()
        self.latest: Run | None = None

    def start(self) -> None:
        guard = self._guard()
        with self._lock:
            self._check_idle()
            self.latest = run = Run()
        threads.start(lambda: self._train(guard, run))

    def roll_back(self, shown: str) -> list[Trained]:
        """`shown` is the head of the training that the page showed as the last."""
        with self._lock:
            self._check_idle()
            store, last = last_training(self._guard())
            if not last or last.head != shown:
                raise StepError("That is no longer the last training, so nothing was rolled back. Reload the page.")
            self.latest = None
            return store.roll_back()

    def _check_idle(self) -> None:
        if self.latest and not self.latest.is_over:
            raise StepError("A training is under way. Wait until it has finished.")

    def _train(self, guard: Guard, run: Run) -> None:
        try:
            rows = logged_labels(self._log, guard.policy, None, run.reports.append)
            run.results = train_gates(guard, rows, run.reports.append)
        except Exception as error:  # nobody else would hear of it
            run.problem = str(error) if isinstance(error, GuardrailError) else f"The training failed ({error!r:.200})."
        run.is_over = True


@dataclass(frozen=True)
class Stretch:
    """A gate's logged decisions before a training, or since."""

    decisions: int
    local: int
    calls: Rate

    @property
    def local_share(self) -> float | None:
        return self.local / self.decisions if self.decisions else None


@dataclass(frozen=True)
class GateTraining:
    gate: str
    labels: int  # a person's
    trained: Trained | None
    comparison: Training | None
    stretches: list[Stretch]  # before and since, if it is trained


def gate_trainings(log: DecisionLog, guard: Guard) -> list[GateTraining]:
    traffic, found = Traffic(log, Scope()), []
    for gate in guard.policy.gate_names:
        store, trained = guard.models.trained_for(gate)
        comparison, stretches = (comparison_of(store, trained), _around(trained, traffic)) if trained else (None, [])
        found.append(GateTraining(gate, len(reviewed(log, guard.policy, gate)), trained, comparison, stretches))
    return found


def _around(trained: Trained, traffic: Traffic) -> list[Stretch]:
    counts = traffic.count((kind for kind in traffic.kinds if kind.gate == trained.gate), [local_time(trained.time)])
    return [
        Stretch(
            decisions=sum(each[at] for each in counts.values()),
            local=sum(each[at] for kind, each in counts.items() if settler_of(kind) == "local"),
            calls=Rate.of(counts, slice(at, at + 1)),
        )
        for at in (0, 1)
    ]
