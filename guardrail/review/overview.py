"""What the guard has done. The review page's first screen and `guardrail status` both show these figures."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from guardrail._util.text import brief
from guardrail.calls.places import is_within
from guardrail.guard import Guard
from guardrail.learning.allowing import Places
from guardrail.review.advice import Advice, advice_on
from guardrail.review.figures import GateFigures, gate_figures
from guardrail.review.outcomes import CAUSES, OUTCOMES, outcome_of, per_100
from guardrail.review.setup import Setup
from guardrail.review.timeline import Timeline
from guardrail.storage.copies import Copies
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.scope import Scope, local_time, start_of_today
from guardrail.storage.tables import decisions
from guardrail.storage.traffic import Kind, Traffic

LISTED = 6  # calls, in each list
_LISTED_COPIES = 3


@dataclass(frozen=True)
class Rate:
    calls: int
    interruptions: int
    per_100: float | None

    @classmethod
    def of(cls, counts: dict[Kind, list[int]], periods: slice = slice(None)) -> Self:
        calls = sum(sum(each[periods]) for kind, each in counts.items() if kind.is_call)
        interruptions = sum(sum(each[periods]) for kind, each in counts.items() if outcome_of(kind))
        return cls(calls, interruptions, per_100(interruptions, calls))


@dataclass(frozen=True)
class Period:
    start: datetime  # in local time
    rate: Rate


@dataclass(frozen=True)
class CauseCount:
    cause: str | None
    meaning: str
    interruptions: int
    per_100: float | None  # calls


@dataclass(frozen=True)
class Interrupter:
    call: str  # the command or the tool
    interruptions: int
    approved: int
    id: str  # of the newest
    advice: Advice


@dataclass(frozen=True)
class Refusal:
    id: str
    time: datetime
    call: str
    outcome: str
    cause: str | None
    agent: str | None
    project: str | None


@dataclass(frozen=True)
class KeptCopies:
    count: int
    bytes: int
    newest: list[str]  # their paths


@dataclass(frozen=True)
class Overview:
    scope: Scope
    setup: Setup
    is_log_empty: bool
    only_observes: bool
    warnings: list[str]
    total: Rate
    today: Rate
    outcomes: dict[str, int]  # by each of OUTCOMES
    period_hours: int
    periods: list[Period]
    causes: list[CauseCount]
    most_interrupting: list[Interrupter]
    refused: list[Refusal]
    copies: KeptCopies
    gates: list[GateFigures]


def overview(log: DecisionLog, guard: Guard, places: Places, traffic: Traffic) -> Overview:
    scope, timeline, setup = traffic.scope, Timeline.of(traffic), Setup.here(guard)
    counts, outcomes, causes = timeline.counts, Counter[str](), Counter[str | None]()
    for kind, each in counts.items():
        if outcome := outcome_of(kind):
            outcomes[outcome] += sum(each)
            causes[kind.cause] += sum(each)
    total = Rate.of(counts)
    calls = (kind for kind in traffic.kinds if kind.is_call)
    today = traffic.within(replace(scope, since=start_of_today(), until=None)).count(calls)
    observing = _observing(log, guard, traffic, timeline)
    return Overview(
        scope=scope,
        setup=setup,
        is_log_empty=not traffic.kinds,
        only_observes=bool(observing),
        warnings=[*filter(None, [observing]), *setup.warnings],
        total=total,
        today=Rate.of(today),
        outcomes={name: outcomes[name] for name in OUTCOMES},
        period_hours=round(timeline.length.total_seconds() / 3600),
        periods=[Period(start, Rate.of(counts, slice(at, at + 1))) for at, start in enumerate(timeline.starts)],
        causes=[CauseCount(c, CAUSES.get(c, str(c)), n, per_100(n, total.calls)) for c, n in causes.most_common()],
        most_interrupting=_most_interrupting(log, places, traffic) if total.interruptions else [],
        refused=_refused(log, traffic, timeline),
        copies=_kept_copies(guard, scope),
        gates=[
            figures
            for figures, _ in gate_figures(log, guard, traffic, timeline)
            if figures.decisions or figures.standing.verdict == "broken"
        ],
    )


def _observing(log: DecisionLog, guard: Guard, traffic: Traffic, timeline: Timeline) -> str | None:
    """A warning if the guard only observes. The log is asked too, since a guard may run with another policy."""
    if guard.policy.mode == "observe":
        return "The guard only observes: it logs what it would do, and stops nothing. `mode: enforce` changes that."
    if all(kind.enforced for kind in timeline.counts):
        return None
    if any(row["verdict"]["enforced"] for row in _rows(log, traffic.newest(timeline.counts, 1))):
        return None
    return "At its latest decision here, the guard only observed: it logged what it would do, and stopped nothing."


def _most_interrupting(log: DecisionLog, places: Places, traffic: Traffic) -> list[Interrupter]:
    ranked = traffic.most_stopped(LISTED)
    rows = {row["verdict"]["stopped"]: row for row in _rows(log, [each.newest for each in ranked if each.newest])}
    return [
        Interrupter(stops.stopped, stops.times, stops.approved, row["verdict"]["id"], advice_on(row, stops, places))
        for stops in ranked
        if (row := rows.get(stops.stopped))
    ]


def _refused(log: DecisionLog, traffic: Traffic, timeline: Timeline) -> list[Refusal]:
    """The newest refusals, and then asks that got no yes, since a coding agent never reports a no."""
    found: list[Refusal] = []
    for wanted in (("refused", "denied"), ("unanswered",)):
        kinds = [kind for kind in timeline.counts if outcome_of(kind) in wanted]
        for row in _rows(log, traffic.newest(kinds, LISTED - len(found))):
            logged = row["verdict"] | {"gate": row["gate"]}
            outcome = str(outcome_of(Kind(*(logged[name] for name in Kind._fields))))
            where = {"agent": row.get("agent"), "project": logged["project"]}
            found.append(
                Refusal(logged["id"], local_time(logged["time"]), brief(row), outcome, logged["cause"], **where)
            )
    return found


def _kept_copies(guard: Guard, scope: Scope) -> KeptCopies:
    """The scope's agent is ignored, because a copy does not name one."""
    start, end = scope.since or datetime.min, scope.until or datetime.max
    copies = [
        copy
        for copy in reversed(Copies(guard.policy.copies).listed())
        if start <= datetime.fromtimestamp(copy.time) < end
        and (not scope.project or is_within(copy.path, scope.project))
    ]
    paths = list(dict.fromkeys(copy.path for copy in copies))
    return KeptCopies(len(copies), sum(copy.size for copy in copies), paths[:_LISTED_COPIES])


def _rows(log: DecisionLog, numbers: list[int]) -> list[Row]:
    """Newest first."""
    rows = log.rows(decisions.c.number.in_(numbers)) if numbers else ()
    return sorted(rows, key=lambda row: row["verdict"]["time"])[::-1]
