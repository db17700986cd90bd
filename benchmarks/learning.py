"""How training on a user's labels does: learning curves through the real loop, and how often the bound breaks."""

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
_TEST_ROWS = 1500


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


def curve(stream: list[Row], test: list[Row], accuracy: float, prose: CalibratedModel) -> Iterator[Point]:
    """The teacher answers escalations and reviews audits. When the stream ends, it reviews the rest of the log."""
    teacher = Teacher(stream, accuracy)
    guard = Guard(policy_for(stream), judge=cast(Any, teacher))
    guard.models._bases[str(SHIPPED / "prose")] = prose  # every run reads the same texts
    log = cast(Any, guard.log)

    def point(labels: int, steps: int) -> Point:
        if labels:
            store, _ = guard.models.trained_for(GATE)
            training = Trainer(guard, GATE, store, lambda _: None).train(logged_labels(log, guard.policy, GATE)[0])
            if not training.objection:
                store.activate([training.trained])
        verdicts = [(guard.rehearse({"gate": GATE, "state": row["state"]}), row["label"]) for row in test]
        assert all(verdict.answer for verdict, _ in verdicts), verdicts[0][0].reason
        local = [verdict.answer != label for verdict, label in verdicts if verdict.confident]
        right = fmean(verdict.answer == label for verdict, label in verdicts)
        return Point(labels, steps, right, len(local) / len(test), fmean(local or [0]))

    yield point(0, 0)
    labels, unlabelled = 0, []
    for teacher.at, row in enumerate(stream):
        verdict = guard.custom(GATE, row["state"])
        if verdict.confident and not next(log.rows(id=verdict.id))["verdict"]["queued"]:
            unlabelled.append((verdict.id, teacher.labels[teacher.at]))
            continue
        if verdict.confident:
            set_review(log, verdict.id or "", teacher.labels[teacher.at])
        if (labels := labels + 1) in TRAININGS:
            yield point(labels, teacher.at + 1)
    for row_id, label in unlabelled:
        set_review(log, row_id or "", label)
        if (labels := labels + 1) in TRAININGS:
            yield point(labels, len(stream))


def curves(data: Path, plot: Path, prose: CalibratedModel) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    print("| Data | Teacher | Labels | Steps | Accuracy | Local | Wrong when local |\n|---|---|---|---|---|---|---|")
    for name, panels in zip(("banking77", "clinc150"), figure.subplots(2, 3), strict=True):
        stream, test = (read_rows(data / "questions" / f"{part}-{name}.jsonl.gz") for part in ("stream", "test"))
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
    rows = [Labelled.of("", {**row, "gate": GATE}, policy) for row in stream]
    lessons = [lessons_of(row, gate_of(policy, GATE), prose.model)[0] for row in rows]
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
        labelled = [replace(rows[at], random=is_random) for at, is_random in taught.items()]
        [found] = gate_of(policy, GATE).calibrate(
            labelled, replace(prose, model=fit.out_of_fold(prose.model)), Calibration()
        )
        scores = fit.head.own_weight * own[tried] + fit.head.similarity(vectors[tried], None) @ fit.head.pulls
        chances = softmax(scores, found.temperature)
        return (chances.max(1) >= found.error_threshold(BOUND)) & readable[tried], chances.argmax(1) != truth[tried]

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
    options = parser.parse_args()
    prose = remembering(CalibratedModel.load(SHIPPED / "prose"))
    if options.resamples:
        resamples(options.data, options.resamples, prose)
    if options.curves:
        curves(options.data, options.curves, prose)


if __name__ == "__main__":
    main()
