"""`python -m benchmarks.prose DATA_DIR` scores the prose model on the test files."""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import cast

from guardrail.gates import custom, done
from guardrail.gates.prose import Assessment, ProseGate
from guardrail.gates.registry import gate_of
from guardrail.models.blend import blended
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.joint import FOLDER
from guardrail.policy.load import find_policy, load_policy
from guardrail.questions import Question
from guardrail.steps import DoneStep, ResultStep, Step
from recipe.data import Row, read_rows

_POLICY = load_policy(find_policy("default"))
Figures = Iterator[tuple[str, str]]


def share(hits: Iterable[bool], target: str = "") -> str:
    counted = list(hits)
    figure = f"{fmean(counted):.3f}" if counted else "-"
    return f"{figure} ({sum(counted)} of {len(counted)})" + (f", target {target}" if target else "")


def _assess(step: Step, prose: CalibratedModel) -> Assessment:
    return cast(ProseGate[Step], gate_of(_POLICY, step.gate)).assess(step, prose)


def result_figures(data: Path, prose: CalibratedModel) -> Figures:
    rows = read_rows(data / "result" / "test.jsonl.gz")
    scored = [(row, _assess(ResultStep.model_validate(row), prose)) for row in rows]
    for origin, title, target in (("recorded", "recorded", "0.985"), ("model", "model-labelled", "0.96")):
        hits = (a.answer == row["label"] for row, a in scored if row["labelled_by"] == origin)
        yield f"result, {title} rows", share(hits, target)
    yield "  confident", share(a.confident for _, a in scored)
    yield (
        "  confident answers that are wrong",
        share((a.answer != r["label"] for r, a in scored if a.confident), "0.02"),
    )


def done_figures(data: Path, prose: CalibratedModel) -> Figures:
    rows = read_rows(data / "done" / "test.jsonl.gz")
    scored = [(row, _assess(DoneStep.model_validate(row), prose)) for row in rows]
    hits = {label: [a.answer == label for row, a in scored if row["label"] == label] for label in done.QUESTION.answers}
    yield "done, mean recall", f"{fmean(map(fmean, hits.values())):.3f}, target 0.85"
    yield from ((f"  recall of {label}", share(found)) for label, found in hits.items())
    sent = [(row, a.confident and a.answer == "unfinished") for row, a in scored]
    unfinished = [(row, back) for row, back in sent if row["label"] == "unfinished"]
    yield "done, good stops sent back", share((back for row, back in sent if row["label"] != "unfinished"), "0.015")
    yield "done, unfinished stops caught", share((back for _, back in unfinished), "0.90")
    yield "  of the model-labelled ones", share(back for row, back in unfinished if row["labelled_by"] == "model")


def _answer(prose: CalibratedModel, row: Row, question: Question) -> str:
    reading = custom.score(custom.render(row["state"]), question, prose, custom.calibration_for(question, prose))
    return question.answers[reading.scores.argmax()]


def question_figures(data: Path, prose: CalibratedModel) -> Figures:
    folder, answer = data / "questions", partial(_answer, prose)
    rows = read_rows(folder / "test-banking77.jsonl.gz")
    intents = Question(type="choice", criteria=dict.fromkeys(sorted({row["label"] for row in rows})))
    yield "Banking77 from label names", share((answer(row, intents) == row["label"] for row in rows), "0.68")

    rows, teams = (
        read_rows(folder / "test-tickets.jsonl.gz"),
        json.loads((folder / "test-tickets.labels.json").read_bytes()),
    )
    four = Question(type="choice", instructions=rows[0]["instructions"], criteria=teams)
    three = Question(
        type="choice", instructions=four.instructions, criteria={t: teams[t] for t in teams if t != "other"}
    )
    fitting = [row for row in rows if row["label"] != "other"]
    yield "Tickets, three teams", share((answer(row, three) == row["label"] for row in fitting), "29")
    yield "  with `other` as a fourth answer", share(answer(row, four) == row["label"] for row in fitting)
    yield "  that fit no team, answered `other`", share(answer(r, four) == "other" for r in rows if r not in fitting)


def task_figures(data: Path, prose: CalibratedModel) -> Figures:
    folder, answer = data / "questions", partial(_answer, prose)
    tasks, by_task = json.loads((folder / "test-natural_instructions.labels.json").read_bytes()), defaultdict(list)
    for row in read_rows(folder / "test-natural_instructions.jsonl.gz"):
        by_task[row["group"]].append(row)
    by_kind = defaultdict(list)
    for name, rows in by_task.items():
        question, answers = task_question(tasks[name])
        accuracy = fmean(answer(row, question) == answers[row["label"]] for row in rows)
        commonest = max(Counter(row["label"] for row in rows).values()) / len(rows)
        kind = "yes/no" if question.type == "noul" else "lettered choice" if tasks[name]["opaque_labels"] else "choice"
        by_kind[kind].append((accuracy, 1 / len(answers), commonest))
    for kind, figures in sorted(by_kind.items()):
        accuracy, chance, commonest = map(fmean, zip(*figures, strict=True))
        summary = f"{accuracy:.3f} over {len(figures)} tasks; chance {chance:.3f}, commonest label {commonest:.3f}"
        yield f"Natural Instructions, unseen {kind}", summary


def task_question(task: Row) -> tuple[Question, dict[str, str]]:
    """A Natural Instructions task as a question, with the answer that stands for each of its labels."""
    words = {"yes": "true", "true": "true", "no": "false", "false": "false"}
    answers = {label: words.get(label.lower().rstrip("."), "") for label in task["labels"]}
    if sorted(answers.values()) == ["false", "true"]:
        return Question(type="noul", instructions=task["instructions"]), answers
    choice = Question(type="choice", instructions=task["instructions"], criteria=dict.fromkeys(task["labels"]))
    return choice, {label: label for label in task["labels"]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prose", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds result/, done/ and questions/")
    parser.add_argument("--model", type=Path, default=SHIPPED, help="a model folder")
    options = parser.parse_args()
    prose = CalibratedModel.load(options.model / "prose")
    both = blended(prose, options.model / FOLDER)
    for section, model in (
        (result_figures, prose),
        (done_figures, prose),
        (question_figures, both),
        (task_figures, prose),
    ):
        for name, figure in section(options.data, model):
            print(f"{name:<56}{figure}", flush=True)
        print()


if __name__ == "__main__":
    main()
