"""How each gate is doing. Counts come from the whole log; errors, from random samples that a person labelled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from statistics import fmean
from typing import Any

import sqlalchemy as sql

from guardrail.errors import ModelError
from guardrail.gates import right_answers
from guardrail.gates.bounds import Audit
from guardrail.gates.registry import gate_of
from guardrail.gates.selection import Models
from guardrail.learning.evaluation import share
from guardrail.learning.handover import labels_wanted
from guardrail.models.calibration import Calibration
from guardrail.policy.schema import Policy
from guardrail.review.queue import asks_today
from guardrail.storage.log import DecisionLog, timestamp
from guardrail.storage.tables import decisions, is_reviewed

_MOST_PERIODS = 30
_RECENT = 50  # the rows that tell which model is running
_columns = decisions.c
_AUDITED = _columns[
    "review", "probabilities", "decided_by", "confident", "action", "local_action", "offered", "held_back"
]
_IS_OF_KIND = (_columns.confident == sql.bindparam("confident")) & (_columns.gate == sql.bindparam("gate"))


@dataclass(frozen=True)
class Period:
    start: datetime  # in local time
    local: int
    escalated: int


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    rows: int


@dataclass(frozen=True)
class GateFigures:
    gate: str
    periods: list[Period]
    audit: Audit
    answers: list[tuple[float, bool]]  # for each labelled sample, the model's confidence and whether it was right
    labels_wanted: int | None  # of a person, before the next training can set a threshold by them; None if it need not

    @property
    def local(self) -> int:
        return sum(period.local for period in self.periods)

    @property
    def decisions(self) -> int:
        return self.local + sum(period.escalated for period in self.periods)

    @property
    def audited_error(self) -> dict[str, Any] | None:
        return share([trial.failed for trial in self.audit.trials])

    @property
    def local_share(self) -> list[Point]:
        last = len(self.periods) - 1
        return [
            Point(at / last if last else 0.5, period.local / rows, rows)
            for at, period in enumerate(self.periods)
            if (rows := period.local + period.escalated)
        ]

    @property
    def reliability(self) -> list[Point]:
        """Accuracy against confidence, in ten equal bins."""
        bins = defaultdict(list)
        for confidence, is_right in sorted(self.answers):
            bins[min(int(confidence * 10), 9)].append((confidence, is_right))
        return [Point(fmean(c for c, _ in rows), fmean(r for _, r in rows), len(rows)) for rows in bins.values()]

    @property
    def coverage(self) -> list[Point]:
        """Error against the share answered, as the threshold falls. One point per percent at most."""
        points, rows, errors = {}, 0, 0
        for _, tied in groupby(sorted(self.answers, reverse=True), key=lambda answer: answer[0]):
            for _, is_right in tied:
                rows, errors = rows + 1, errors + (not is_right)
            points[100 * rows // len(self.answers)] = Point(rows / len(self.answers), errors / rows, rows)
        return list(points.values())


def gate_figures(log: DecisionLog, policy: Policy, models: Models) -> list[GateFigures]:
    with log.database.transaction() as connection:
        starts = _period_starts(connection, policy.gate_names)
        counting, figures = _counting(starts), []
        for gate in policy.gate_names:
            counts = (row for [row] in _per_kind(connection, counting, gate))
            periods = list(map(Period, starts, *counts))
            samples = _samples(connection, policy, gate)
            audit = Audit.of(gate_of(policy, gate), ((row["review"], row) for row in samples))
            answers = [_answer(row) for row in samples if row["probabilities"]]
            figures.append(GateFigures(gate, periods, audit, answers, _labels_wanted(connection, policy, models, gate)))
    return figures


def _labels_wanted(connection: sql.Connection, policy: Policy, models: Models, gate: str) -> int | None:
    """Counts down from what the last training asked for, or from what a first one needs."""
    if gate not in policy.gates or policy.gates[gate].threshold is not None:
        return None
    try:
        _, trained = models.trained_for(gate)
    except ModelError:  # the gate's decisions report it
        return None
    wanted = trained.audits_wanted if trained else labels_wanted(Calibration(), policy.gates[gate].max_error)
    given = sql.select(sql.func.count()).where(is_reviewed, asks_today(policy, gate), _columns.random)
    return max(wanted - connection.execute(given).scalar_one(), 0) if wanted else None


def _per_kind(connection: sql.Connection, query: sql.Executable, gate: str) -> list[Sequence[Any]]:
    """The query's rows for the gate's confident decisions, and for the rest. Each kind is one range of an index."""
    return [connection.execute(query, {"gate": gate, "confident": sure}).all() for sure in (True, False)]


def _period_starts(connection: sql.Connection, gates: list[str]) -> list[datetime]:
    """Hours in a log of one day; otherwise whole days, as few to a period as will fit."""
    ends = (sql.select(end(_columns.time)).where(_IS_OF_KIND).scalar_subquery() for end in (sql.func.min, sql.func.max))
    span = sql.select(*ends)
    times = [time for gate in gates for [row] in _per_kind(connection, span, gate) for time in row if time]
    first, last = (
        datetime.fromisoformat(end(times, default=timestamp())).astimezone().replace(tzinfo=None) for end in (min, max)
    )
    first, length = first.replace(minute=0, second=0, microsecond=0), timedelta(hours=1)
    if last - first >= _MOST_PERIODS * length:
        first = first.replace(hour=0)
        length = timedelta(days=(last - first).days // _MOST_PERIODS + 1)
    return [first + at * length for at in range((last - first) // length + 1)]


def _counting(starts: list[datetime]) -> sql.Select[Any]:
    """One range of an index per period, which is several times faster than GROUP BY."""
    edges = [*map(timestamp, starts), "9999"]
    count = sql.select(sql.func.count()).where(_IS_OF_KIND)
    ranges = (count.where(_columns.time >= start, _columns.time < end) for start, end in pairwise(edges))
    return sql.select(*(query.scalar_subquery() for query in ranges))


def _samples(connection: sql.Connection, policy: Policy, gate: str) -> list[dict[str, Any]]:
    """Those of the model that answered last, as the running guards audit it."""
    recent = sql.select(_columns.time, _columns.model).where(_IS_OF_KIND).order_by(_columns.time.desc()).limit(_RECENT)
    rows = [row for kind in _per_kind(connection, recent, gate) for row in kind]
    _, model = max(((time, model) for time, model in rows if model), default=(None, None))
    labelled = sql.select(*_AUDITED).where(is_reviewed, asks_today(policy, gate), _columns.random)
    return [row._asdict() for row in connection.execute(labelled.where(_columns.model == model))]


def _answer(row: dict[str, Any]) -> tuple[float, bool]:
    chances, label = row["probabilities"], row["review"]
    answer = max(chances, key=chances.__getitem__)  # the logged answer may be the judge's
    return chances[answer], answer in right_answers(label, chances)
