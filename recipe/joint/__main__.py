"""`python -m recipe.joint DATA_DIR` trains and exports the joint model, and a twin to measure it by."""

import argparse
import json
import shutil
from pathlib import Path
from random import Random

from huggingface_hub import snapshot_download

from guardrail.models.blend import WEIGHTS_FILE
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.joint import FOLDER, PairTokenizer
from guardrail.models.slot import TOKENIZER_FILE
from recipe import asked
from recipe.joint.blend import fit_weights
from recipe.joint.cases import drawn
from recipe.joint.export import MAX_WINDOWS, WINDOW, export
from recipe.joint.families import exact, families
from recipe.joint.network import from_entailment_model
from recipe.joint.train import train
from recipe.joint.vocabulary import prune

BASE_MODEL = "cross-encoder/nli-deberta-v3-xsmall"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipe.joint", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds questions/ and coding/")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the model folder in which to write joint/")
    parser.add_argument("--twin", type=Path, default=Path("runs/twin"), help="the same, for the twin")
    options = parser.parse_args()

    base = Path(snapshot_download(BASE_MODEL, allow_patterns=["*.json", "*.safetensors"]))
    every = [*families(options.data), *exact("asked", asked.rows(options.data))]
    twin, final = options.twin / FOLDER, options.out / FOLDER
    for folder in (twin, final):
        folder.mkdir(parents=True, exist_ok=True)
    states = sorted({state for family in every for state, _ in family.states})
    words = prune(base / TOKENIZER_FILE, states, twin / TOKENIZER_FILE)
    shutil.copy(twin / TOKENIZER_FILE, final)
    for folder, taught in ((twin, [family for family in every if not family.held_out]), (final, every)):
        network = from_entailment_model(base, words)
        train(network, PairTokenizer(folder / TOKENIZER_FILE, WINDOW, MAX_WINDOWS), list(drawn(taught, Random(0))))
        export(network, folder)
    unseen = [family for family in every if family.held_out]
    weights = fit_weights(CalibratedModel.load(SHIPPED / "prose"), twin, unseen)
    for folder in (twin, final):
        (folder / WEIGHTS_FILE).write_text(json.dumps(weights))


if __name__ == "__main__":
    main()
