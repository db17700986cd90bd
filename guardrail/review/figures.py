"""How each gate is doing. Counts come from the log; errors, from random samples that a person labelled."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from guardrail.gates import right_answers
from guardrail.guard import Guard
from guardrail.review.outcomes import SETTLERS, settler_of
from guardrail.review.standing import GateLabels, Standing
from guardrail.review.timeline import Timeline
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.traffic import Traffic


@dataclass(frozen=True)
class GateFigures:
    gate: str
    decisions: int
    settled_by: dict[str, int]  # by each of SETTLERS
    standing: Standing  # of all its decisions, whatever the filters


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    rows: int


@dataclass(frozen=True)
class Curves:
    local_share: list[Point]
    answers: list[tuple[float, bool]]  # for each labelled sample, the model's confidence and whether it was right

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


def gate_figures(
    log: DecisionLog, guard: Guard, traffic: Traffic, timeline: Timeline
) -> list[tuple[GateFigures, Curves]]:
    """Of the policy's gates that have ever decided something."""
    logged = {kind.gate for kind in traffic.kinds}
    gates = (gate for gate in guard.policy.gate_names if gate in logged)
    return [_figures(gate, timeline, GateLabels(log, guard, gate, traffic)) for gate in gates]


def _figures(gate: str, timeline: Timeline, labels: GateLabels) -> tuple[GateFigures, Curves]:
    def settled_by(settler: str) -> list[int]:
        return timeline.series(lambda kind: kind.gate == gate and settler_of(kind) == settler)

    decisions, last = timeline.series(lambda kind: kind.gate == gate), len(timeline.starts) - 1
    local_share = [
        Point(at / last if last else 0.5, local / rows, rows)
        for at, (local, rows) in enumerate(zip(settled_by("local"), decisions, strict=True))
        if rows
    ]
    return (
        GateFigures(gate, sum(decisions), {name: sum(settled_by(name)) for name in SETTLERS}, labels.standing()),
        Curves(local_share, [_answer(row) for row in labels.samples if row["probabilities"]]),
    )


def _answer(row: Row) -> tuple[float, bool]:
    chances, label = row["probabilities"], row["review"]
    answer = max(chances, key=chances.__getitem__)  # the logged answer may be the judge's
    return chances[answer], answer in right_answers(label, chances)
