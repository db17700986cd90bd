"""How training on a user's labels does: learning curves, strangers, the handover, and how often the bound breaks."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, cast

import numpy as np
from matplotlib.figure import Figure

from guardrail.gates.audits import set_review
from guardrail.gates.custom import OwnGate
from guardrail.gates.registry import gate_of
from guardrail.guard import Guard
from guardrail.learning.labelled import Labelled
from guardrail.learning.lessons import lessons_of
from guardrail.learning.remembering import remembering
from guardrail.learning.ridge import fit_answers
from guardrail.learning.sources import logged_labels
from guardrail.learning.trainer import Trainer
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.calibration import Calibration, softmax
from guardrail.models.head import features
from guardrail.policy.load import find_policy, load_policy
from guardrail.policy.schema import Policy
from recipe.data import Row, read_rows

GATE, BOUND = "intent", 0.05
TEACHERS = (1.0, 0.9, 0.8)
TRAININGS = (100, 200, 500, 1000, 2000, 5000, 10_000)  # numbers of labels
BY_A_PERSON = 150  # labels, where the teacher errs
_TEST_ROWS = 1500
_FOREIGN = Path(__file__).with_name("foreign_tickets.txt")


class Teacher:
    """A simulated judge and reviewer. When it errs it picks any other answer, which no real teacher does."""

    def __init__(self, rows: Sequence[Row], accuracy: float) -> None:
        random, answers = Random(0), sorted({row["label"] for row in rows})
        self.labels = [
            row["label"] if random.random() < accuracy else random.choice([a for a in answers if a != row["label"]])
            for row in rows
        ]
        self.at = 0

    def with_structured_output(self, schema: Any) -> "Teacher":
        return self

    def invoke(self, messages: Any, config: Any) -> dict[str, str]:
        return {"answer": self.labels[self.at]}


@dataclass(frozen=True)
class Point:
    labels: int
    steps: int  # of traffic so far
    accuracy: float
    local: float
    error: float  # among those decided locally


def policy_for(rows: Sequence[Row]) -> Policy:
    question = {"type": "choice", "criteria": dict.fromkeys(sorted({row["label"] for row in rows}))}
    default = load_policy(find_policy("default")).model_dump(by_alias=True)
    return Policy.model_validate(default | {"gates": {GATE: {"question": question, "max_error": BOUND}}})


def guard_for(rows: Sequence[Row], prose: CalibratedModel, **options: Any) -> Guard:
    guard = Guard(policy_for(rows), **options)
    guard.models._bases[str(SHIPPED / "prose")] = prose  # every run reads the same texts
    return guard


def labelled(rows: Sequence[Row], policy: Policy) -> list[Labelled]:
    return [Labelled.of("", {**row, "gate": GATE}, policy) for row in rows]


def train(guard: Guard, rows: list[Labelled]) -> None:
    store, _ = guard.models.trained_for(GATE)
    training = Trainer(guard, GATE, store, lambda _: None).train(rows)
    if not training.objection:
        store.activate([training.trained])


def measure(guard: Guard, rows: Sequence[Row]) -> tuple[float, float, float]:
    """The shares that are right, that are decided locally, and that are wrong among those."""
    verdicts = [(guard.rehearse({"gate": GATE, "state": row["state"]}), row["label"]) for row in rows]
    assert all(verdict.answer for verdict, _ in verdicts), verdicts[0][0].reason
    local = [verdict.answer != label for verdict, label in verdicts if verdict.confident]
    return fmean(verdict.answer == label for verdict, label in verdicts), len(local) / len(rows), fmean(local or [0])


def stream_and_test(data: Path, name: str) -> list[list[Row]]:
    return [read_rows(data / "questions" / f"{part}-{name}.jsonl.gz") for part in ("stream", "test")]


def strangers(data: Path, prose: CalibratedModel) -> None:
    """Random labels, and every test row. Of CLINC150's, 18% are out of scope; its stream has 1.6%."""
    foreign = [{"state": line, "label": ""} for line in _FOREIGN.read_text("utf-8").splitlines()]
    print("| Data | Labels | Right | Local | Wrong when local | Foreign tickets decided locally |")
    for name in ("clinc150", "banking77"):
        stream, test = stream_and_test(data, name)
        for count in (500, 1000, 2000, 10_000):
            with tempfile.TemporaryDirectory() as os.environ["GUARDRAIL_HOME"]:
                guard = guard_for(stream, prose, log=False)
                train(guard, labelled(stream[:count], guard.policy))
                (right, local, error), (_, passed, _) = measure(guard, test), measure(guard, foreign)
            cells = f"{right:.1%} | {local:.1%} | {error:.1%} | {passed * len(foreign):.0f} of {len(foreign)}"
            print(f"| {name} | {count} | {cells} |", flush=True)


def handovers(data: Path, draws: int, prose: CalibratedModel) -> None:
    """The 90% teacher's labels teach. Each draw takes a person's sample from rows that the model has not seen."""
    stream, test = stream_and_test(data, "banking77")
    mistaken = zip(stream, Teacher(stream, 0.9).labels, strict=True)
    taught = [{**row, "label": label, "labelled_by": "judge"} for row, label in mistaken]
    print("| Teacher's labels | Person's | Median local | 60% or more | None | Bound broken | Worst error |")
    for count in (2000, 5000, 8000):
        with tempfile.TemporaryDirectory() as os.environ["GUARDRAIL_HOME"]:
            guard = guard_for(stream, prose, log=False)
            train(guard, labelled(taught[:count], guard.policy))
            gate, model = cast(OwnGate, guard.gates[GATE]), remembering(guard.models.for_gate(GATE))
        pool, tried = labelled(stream[count:], guard.policy), labelled(test, guard.policy)
        readings = [gate.weigh(row.step, model, Calibration()) for row in tried]
        scores, sound = np.array([r.scores[0] for r in readings]), np.array([r.is_sound for r in readings])
        wrong = np.array(gate.fixed_question.answers)[scores.argmax(1)] != [row.label for row in tried]
        for size in (BY_A_PERSON, 2 * BY_A_PERSON):
            shares, errors = np.zeros((2, draws))
            for seed in range(draws):
                [found] = gate.calibrate(Random(seed).sample(pool, size), model, Calibration())
                local = sound & (softmax(scores, found.temperature).max(1) >= gate.threshold(found))
                shares[seed], errors[seed] = local.mean(), wrong[local].mean() if local.any() else 0
            counts = " | ".join(str(each.sum()) for each in (shares >= 0.6, shares == 0, errors > BOUND))
            print(f"| {count} | {size} | {np.median(shares):.0%} | {counts} | {errors.max():.1%} |", flush=True)


def curve(stream: list[Row], test: list[Row], accuracy: float, prose: CalibratedModel) -> Iterator[Point]:
    """The teacher answers escalations, and when the stream ends it labels the rest of the log.

    A perfect one also reviews audits. Beside any other, a person labels the first rows, which count as random.
    """
    teacher = Teacher(stream, accuracy)
    guard = guard_for(stream, prose, judge=cast(Any, teacher))
    log = cast(Any, guard.log)

    def point(labels: int, steps: int) -> Point:
        if labels:
            train(guard, logged_labels(log, guard.policy, GATE, print))
        return Point(labels, steps, *measure(guard, test))

    yield point(0, 0)
    labels, unlabelled = 0, []
    for teacher.at, row in enumerate(stream):
        verdict = guard.custom(GATE, row["state"])
        if verdict.confident and (accuracy < 1 or not next(log.rows(id=verdict.id))["verdict"]["queued"]):
            unlabelled.append((verdict.id, teacher.labels[teacher.at]))
            continue
        if verdict.confident or (accuracy < 1 and labels < BY_A_PERSON):
            set_review(log, verdict.id or "", row["label"])
        if (labels := labels + 1) in TRAININGS:
            yield point(labels, teacher.at + 1)
    for row_id, label in unlabelled:
        log.update(row_id, label=label, labelled_by="judge")
        if (labels := labels + 1) in TRAININGS:
            yield point(labels, len(stream))


def curves(data: Path, plot: Path, prose: CalibratedModel) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    print("| Data | Teacher | Labels | Steps | Accuracy | Local | Wrong when local |\n|---|---|---|---|---|---|---|")
    for name, panels in zip(("banking77", "clinc150"), figure.subplots(2, 3), strict=True):
        stream, test = stream_and_test(data, name)
        stream, test = stream[: TRAININGS[-1]], Random(0).sample(test, _TEST_ROWS)
        for accuracy in TEACHERS:
            with tempfile.TemporaryDirectory() as os.environ["GUARDRAIL_HOME"]:
                points = list(curve(stream, test, accuracy, prose))
            for p in points:
                cells = f"{p.labels} | {p.steps} | {p.accuracy:.3f} | {p.local:.1%} | {p.error:.1%}"
                print(f"| {name} | {accuracy:.0%} | {cells} |", flush=True)
            for axes, field in zip(panels, ("accuracy", "local", "error"), strict=True):
                values = [100 * getattr(p, field) for p in points]
                axes.plot([p.labels for p in points], values, "o-", markersize=3, label=f"teacher {accuracy:.0%} right")
        for axes, title in zip(panels, ("right", "decided locally", "wrong when local"), strict=True):
            axes.set_xscale("symlog", linthresh=100)
            axes.set(title=f"{name}: {title}, %", xlabel="labels", xlim=(0, None))
    figure.axes[0].legend()
    figure.savefig(plot, dpi=90)


def resamples(data: Path, count: int, prose: CalibratedModel) -> None:
    """Each trains on a sample of the stream. Its error is measured on the rows that it did not draw."""
    stream = read_rows(data / "questions" / "stream-banking77.jsonl.gz")
    policy = policy_for(stream)
    rows, gate = labelled(stream, policy), cast(OwnGate, gate_of(policy, GATE))
    lessons = [lessons_of(row, gate, prose.model)[0] for row in rows]
    readings = prose.model.score([lesson.state for lesson in lessons], question := lessons[0].question)
    vectors = np.array([features(lesson.state, reading) for lesson, reading in zip(lessons, readings, strict=True)])
    own, truth = (
        np.array([r.scores.mean(0) for r in readings]),
        np.array([question.answers.index(r.label) for r in rows]),
    )
    readable = np.array([reading.is_sound for reading in readings])

    def trained(taught: dict[int, bool], tried: list[int]) -> tuple[Any, Any]:
        """Which of the tried rows are decided locally, and which are wrong."""
        some = [lessons[at] for at in taught]
        fit = fit_answers(some, {lesson.state for lesson in some}, prose.model)
        samples = [replace(rows[at], random=is_random) for at, is_random in taught.items()]
        [found] = gate.calibrate(samples, replace(prose, model=fit.out_of_fold(prose.model)), Calibration())
        is_known = (vectors[tried] @ fit.head.vectors.T).max(1) >= fit.head.cut
        scores = fit.head.own_weight * own[tried] + fit.head.similarity(vectors[tried], None) @ fit.head.pulls
        chances = softmax(scores, found.temperature)
        return (chances.max(1) >= gate.threshold(found)) & readable[tried] & is_known, chances.argmax(1) != truth[tried]

    results: dict[str, list[tuple[float, float]]] = {"600 random labels": [], "then escalations and audits": []}
    for seed in range(count):
        random = Random(seed)
        order = random.sample(range(len(rows)), len(rows))
        taught, traffic, later = dict.fromkeys(order[:600], True), order[600:1800], order[1800:7800]
        local, wrong = trained(taught, traffic + later)
        drawn = [random.random() < 0.05 for _ in traffic]
        taught |= {at: audit for at, audit, sure in zip(traffic, drawn, local, strict=False) if audit or not sure}
        stages = [(local[len(traffic) :], wrong[len(traffic) :]), trained(taught, later)]
        for result, (local, wrong) in zip(results.values(), stages, strict=True):
            result.append((local.mean(), wrong[local].mean() if local.any() else 0.0))
    for name, result in results.items():
        shares, errors = np.array(result).T
        summary = {"broken": int((errors > BOUND).sum()), "of": count, "without a threshold": int((shares == 0).sum())}
        print(name, json.dumps(summary), f"mean local {shares.mean():.1%}, worst error {errors.max():.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--curves", type=Path, metavar="PLOT", help="draw the learning curves here")
    parser.add_argument("--resamples", type=int, default=0)
    parser.add_argument("--strangers", action="store_true")
    parser.add_argument("--handovers", type=int, default=0, metavar="DRAWS")
    options = parser.parse_args()
    prose = remembering(CalibratedModel.load(SHIPPED / "prose"))
    if options.strangers:
        strangers(options.data, prose)
    if options.handovers:
        handovers(options.data, options.handovers, prose)
    if options.resamples:
        resamples(options.data, options.resamples, prose)
    if options.curves:
        curves(options.data, options.curves, prose)


if __name__ == "__main__":
    main()
