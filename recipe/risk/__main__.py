"""Retrains the risk model, exports it, checks ONNX against torch, and calibrates it."""

import argparse
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import get_args

from guardrail.calls.effects import QUESTION
from guardrail.gates.risk.scoring import Family, calibration_name, threshold_for
from guardrail.learning.calibrating import calibrate
from guardrail.learning.labelled import Labelled
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.policy.load import find_policy, load_policy
from recipe.data import Row, read_rows
from recipe.risk.rows import is_held_out, labelled_rows
from recipe.risk.train import train

_MANUALS = ("tldr", "nl2bash")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the model folder to write `risk/` into")
    parser.add_argument("--runs", type=Path, default=Path("runs/risk"), help="for checkpoints")
    options = parser.parse_args()
    runs, out = options.runs, options.out
    for folder in (runs, out):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tokenizer.json").write_bytes((SHIPPED / "tokenizer.json").read_bytes())
    rows, unlabelled = labelled_rows(options.data), read_rows(options.data / "risk/unlabelled.jsonl.gz")

    # Twins: one never sees the held-out groups, and its scores on them calibrate the other, which sees all.
    kept = [[row for row in source if not is_held_out(row)] for source in (rows, unlabelled)]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        twin = pool.submit(train, kept[0], kept[1], runs / "twin", runs)
        final = pool.submit(train, rows, unlabelled, runs / "final", runs)
        twin.result()
        final.result()

    calibrations = _calibrated(CalibratedModel.load(runs / "twin"), list(filter(is_held_out, rows)))
    model = CalibratedModel.load(runs / "final")
    for family, calibration in zip(get_args(Family), calibrations, strict=True):
        model.calibrations.set(QUESTION, calibration_name(family), calibration)
        counts = {name: len(scores) for name, scores in calibration.scores.items()}
        print(
            f"{family}: temperature {calibration.temperature}, {counts}, threshold {threshold_for(calibration, 0.02)}"
        )
    model.calibrations.save(runs / "final")
    shutil.copytree(runs / "final", out / "risk", dirs_exist_ok=True)


def _calibrated(twin: CalibratedModel, rows: list[Row]) -> list[Calibration]:
    """The bound is for agents' traffic, which manuals' examples are not. A tool counts once, however often called."""
    policy = load_policy(find_policy("default"))
    traffic = {
        (row["group"], row["label"], str(row["arguments"]) if "command" in row["arguments"] else row["tool"]): at
        for at, row in enumerate(rows)
        if row["source"] not in _MANUALS
    }
    counted = set(traffic.values())
    labelled = [replace(Labelled.of("", row, policy), random=at in counted) for at, row in enumerate(rows)]
    return calibrate("risk", labelled, twin, policy, Calibration())


if __name__ == "__main__":
    main()
