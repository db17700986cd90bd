"""Trains, exports, checks and calibrates the prose model."""

import shutil
from pathlib import Path

import torch

from guardrail.gates import done
from guardrail.learning.neural.export import disagreement, export
from guardrail.learning.neural.fit import Scorer
from guardrail.models.slot import SlotModel
from guardrail.steps import DoneStep
from recipe.bases import PROSE_BASE
from recipe.options import recipe_parser
from recipe.prose import outcomes
from recipe.prose.calibrate import calibrate
from recipe.prose.screen import write_screen
from recipe.prose.train import MAX_WINDOWS, TOKENIZER, WINDOW, train

_MAX_DISAGREEMENT = 0.03


def main() -> None:
    parser = recipe_parser("prose", __doc__, PROSE_BASE)
    parser.add_argument("--checkpoint", type=Path, default=Path("runs/prose.pt"), help="resumed if it exists")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    scorer = train(options.data, options.base, options.checkpoint, options.sample)
    if not (options.out / TOKENIZER.name).exists():
        options.out.mkdir(parents=True, exist_ok=True)
        shutil.copy(TOKENIZER, options.out)
    _check(options.data, scorer, export(scorer.network, options.out / "prose", WINDOW, MAX_WINDOWS))
    outcomes.write_ngrams(options.data, options.out / "prose")
    calibrate(options.data, options.out / "prose")
    write_screen(options.data, options.out / "prose")


def _check(data: Path | None, scorer: Scorer, model: SlotModel) -> None:
    states = [done.render(DoneStep.model_validate(row)) for row in outcomes.rows(data, "done", held_out=True)[::5]]
    difference = disagreement(scorer, model, states, done.QUESTION)
    print(f"ONNX differs from torch by {difference:.4f} in probability, on average")
    if difference > _MAX_DISAGREEMENT:
        raise SystemExit("The export does not agree with the trained network.")


if __name__ == "__main__":
    main()
