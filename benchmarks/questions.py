"""`python -m benchmarks.questions DATA_DIR` scores held-out questions, with the slot model alone and with both."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

from guardrail.gates import custom
from guardrail.learning.labelled import Labelled
from guardrail.learning.lessons import Lesson
from guardrail.learning.remembering import remembering
from guardrail.learning.ridge import fit_answers
from guardrail.models.blend import blended, suits_joint_model
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.head import WithHead
from guardrail.models.joint import FOLDER
from guardrail.steps import CustomStep
from recipe.joint.cases import Case, plain
from recipe.joint.families import Family, families

_CASES, _LABELS, _DRAWS = 80, 40, 5


def without_labels(cases: Sequence[Case], model: CalibratedModel) -> float:
    def answer(case: Case) -> int:
        calibration = custom.calibration_for(case.question, model)
        return int(custom.score(case.state, case.question, model, calibration).scores.argmax())

    return fmean(answer(case) == case.answer for case in cases)


def with_labels(cases: Sequence[Case], model: CalibratedModel) -> float:
    """Fits a head as `guardrail train` does, on several draws of labels, and scores it on the other cases."""
    question, accuracies = cases[0].question, []
    for seed in range(_DRAWS):
        shuffled, lessons = Random(seed).sample(cases, len(cases)), []
        for case in shuffled[:_LABELS]:
            label = question.answers[case.answer]
            row = Labelled(CustomStep(gate="new", state=case.state), label)
            lessons.append(Lesson(case.state, question, (label,), row))
        trained = WithHead(model.model, fit_answers(lessons, {each.state for each in lessons}, model.model).head)
        readings = trained.score([case.state for case in shuffled[_LABELS:]], question)
        answers = [reading.scores.mean(0).argmax() for reading in readings]
        accuracies.append(fmean(a == case.answer for a, case in zip(answers, shuffled[_LABELS:], strict=True)))
    return fmean(accuracies)


def figures(family: Family, model: CalibratedModel) -> Iterator[tuple[str, float]]:
    cases = [replace(case, question=family.questions[0]) for case in plain(family, _CASES)]
    kind = family.questions[0].type
    yield f"{family.source} texts, {kind}", without_labels(cases, model)
    if family.opposites:
        negated = [Case(case.state, family.opposites[0], 1 - case.answer) for case in cases]
        yield f"{family.source} texts, {kind}, negated", without_labels(negated, model)
    if len(cases) >= 2 * _LABELS:
        yield f"{family.source} texts, {kind}, {_LABELS} labels", with_labels(cases, model)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.questions", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds questions/")
    parser.add_argument("--model", type=Path, default=SHIPPED, help="a model folder")
    options = parser.parse_args()
    slots = remembering(CalibratedModel.load(options.model / "prose"))
    unseen = [family for family in families(options.data) if family.held_out and suits_joint_model(family.questions[0])]
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, model in (("slot model", slots), ("both", remembering(blended(slots, options.model / FOLDER)))):
        for title, accuracy in (figure for family in unseen for figure in figures(family, model)):
            found[title][name].append(accuracy)
    for title, by_model in sorted(found.items()):
        means = ", ".join(f"{name} {fmean(each):.3f}" for name, each in by_model.items())
        print(f"{title:<40}{len(by_model['both']):>4} questions: {means}")


if __name__ == "__main__":
    main()
