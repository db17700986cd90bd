"""Retrains the risk model and calibrates it. An interrupted run goes on from what is in `--runs`."""

import argparse
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from guardrail.calls.effects import EFFECTS, QUESTION
from guardrail.gates.registry import gate_of
from guardrail.gates.risk.scoring import Family, calibration_name, threshold_for
from guardrail.learning.labelled import Labelled
from guardrail.models.calibrated import SHIPPED, WORDS_FILE, CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.policy.load import find_policy, load_policy
from recipe.data import Row
from recipe.risk.examples import Call, material_from
from recipe.risk.material import Material
from recipe.risk.rows import is_held_out, labelled_rows, unlabelled_rows
from recipe.risk.train import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the model folder to write `risk/` into")
    parser.add_argument("--runs", type=Path, default=Path("runs/risk"), help="for what each step makes")
    parser.add_argument("--start", type=Path, help="a risk model to train further, in place of the base model")
    options = parser.parse_args()
    runs, out = options.runs, options.out
    for folder in (runs, out):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tokenizer.json").write_bytes((SHIPPED / "tokenizer.json").read_bytes())
    rows, material, model = labelled_rows(options.data), runs / "material.json.gz", runs / "risk"
    if not material.exists():
        taught = [Call.of(row) for row in rows if not is_held_out(row)]
        material_from(taught, list(map(Call.of, unlabelled_rows(options.data)))).save(material)
    if not (model / WORDS_FILE).exists():
        train(Material.load(material), model, start=options.start)
    calibrate(model, filter(is_held_out, rows))
    shutil.copytree(model, out / "risk", dirs_exist_ok=True)


def calibrate(folder: Path, held_out: Iterable[Row]) -> None:
    """A call's repeats within a project count once."""
    policy, model = load_policy(find_policy("default")), CalibratedModel.load(folder)
    calls = (Call.of(row) for row in held_out if row["label"] in EFFECTS)
    distinct = {(call.row["group"], call.row["label"], *call.states): call.row for call in calls}
    samples = [Labelled.of("", row, policy) for row in distinct.values()]
    calibrations = gate_of(policy, "risk").calibrate(samples, model, Calibration())
    for family, calibration in zip(get_args(Family), calibrations, strict=True):
        model.calibrations.set(QUESTION, calibration_name(family), calibration)
        counts = {name: len(scores) for name, scores in calibration.scores.items()}
        print(f"{family}: temperature {calibration.temperature}, {counts}, {threshold_for(calibration, 0.02)}")
    model.calibrations.save(folder)


if __name__ == "__main__":
    main()
