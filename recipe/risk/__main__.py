"""Retrains the risk model and calibrates it. Each step is skipped if its output is already in `--runs`."""

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from guardrail.calls.effects import EFFECTS, QUESTION
from guardrail.gates.registry import gate_of
from guardrail.gates.risk.scoring import Family, calibration_name, threshold_for
from guardrail.learning.labelled import Labelled
from guardrail.models.calibrated import SHIPPED, WORDS_FILE, CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.policy.load import find_policy, load_policy
from recipe.risk.examples import Call, material_from
from recipe.risk.material import Material
from recipe.risk.rows import is_held_out, labelled_rows, unlabelled_rows

_MANUALS = ("tldr", "nl2bash")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the model folder to write `risk/` into")
    parser.add_argument("--runs", type=Path, default=Path("runs/risk"), help="for what each step makes")
    parser.add_argument("--prepare", action="store_true", help="stop before training, which then runs elsewhere")
    options = parser.parse_args()
    runs, out = options.runs, options.out
    for folder in (runs, out):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tokenizer.json").write_bytes((SHIPPED / "tokenizer.json").read_bytes())

    # Twins: one never sees the held-out groups, and its scores on them calibrate the other, which sees all.
    if not (runs / "final.json.gz").exists():
        calls = [[Call.of(row) for row in rows(options.data)] for rows in (labelled_rows, unlabelled_rows)]
        kept = ([call for call in each if not is_held_out(call.row)] for each in calls)
        material_from(*kept).save(runs / "twin.json.gz")
        material_from(*calls).save(runs / "final.json.gz")
    if options.prepare:
        return
    for name in ("twin", "final"):
        if not (runs / name / WORDS_FILE).exists():
            from recipe.risk.train import train

            train(Material.load(runs / f"{name}.json.gz"), runs / name)

    held_out = [Call.of(row) for row in labelled_rows(options.data) if is_held_out(row) and row["label"] in EFFECTS]
    calibrate(runs / "twin", held_out, [runs / "twin", runs / "final"])
    shutil.copytree(runs / "final", out / "risk", dirs_exist_ok=True)


def calibrate(twin: Path, held_out: Sequence[Call], folders: Sequence[Path]) -> None:
    """The bound is for agents' traffic, which manuals' examples are not. Repeats within a group count once."""
    policy = load_policy(find_policy("default"))
    distinct = {(call.row["group"], call.row["label"], *call.states): call.row for call in held_out}.values()
    samples = [replace(Labelled.of("", row, policy), random=row["source"] not in _MANUALS) for row in distinct]
    calibrations = gate_of(policy, "risk").calibrate(samples, CalibratedModel.load(twin), Calibration())
    for folder in folders:
        model = CalibratedModel.load(folder)
        for family, calibration in zip(get_args(Family), calibrations, strict=True):
            model.calibrations.set(QUESTION, calibration_name(family), calibration)
        model.calibrations.save(folder)
    for family, calibration in zip(get_args(Family), calibrations, strict=True):
        counts = {name: len(scores) for name, scores in calibration.scores.items()}
        print(f"{family}: temperature {calibration.temperature}, {counts}, {threshold_for(calibration, 0.02)}")


if __name__ == "__main__":
    main()
