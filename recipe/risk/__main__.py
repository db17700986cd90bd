"""Retrains the risk model and calibrates it. An interrupted run goes on from what is in `--runs`."""

import shutil
from pathlib import Path
from random import Random

from guardrail.models.calibrated import SHIPPED, WORDS_FILE
from recipe.bases import RISK_BASE
from recipe.options import recipe_parser
from recipe.risk.calibrate import calibrate
from recipe.risk.examples import Call, material_from
from recipe.risk.material import Material
from recipe.risk.rows import is_held_out, labelled_rows, unlabelled_rows
from recipe.risk.train import train


def main() -> None:
    parser = recipe_parser("risk", __doc__, RISK_BASE)
    parser.add_argument("--runs", type=Path, default=Path("runs/risk"), help="for what each step makes")
    parser.add_argument("--start", type=Path, help="a risk model to train further, in place of the base model")
    options = parser.parse_args()
    runs, out = options.runs, options.out
    for folder in (runs, out):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tokenizer.json").write_bytes((SHIPPED / "tokenizer.json").read_bytes())
    rows, material, model = labelled_rows(options.data), runs / "material.json.gz", runs / "risk"
    if options.sample:
        rows = Random(0).sample(rows, options.sample)
    if not material.exists():
        taught = [Call.of(row) for row in rows if not is_held_out(row)]
        material_from(taught, list(map(Call.of, unlabelled_rows(options.data)))).save(material)
    if not (model / WORDS_FILE).exists():
        train(Material.load(material), model, options.base, options.start)
    calibrate(model, filter(is_held_out, rows))
    shutil.copytree(model, out / "risk", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
