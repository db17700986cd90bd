"""Trains and exports the joint model, and fits its weight in the blend."""

import json
from collections.abc import Sequence
from random import Random

from guardrail.models.blend import WEIGHTS_FILE
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.joint import FOLDER, PairTokenizer
from guardrail.models.slot import TOKENIZER_FILE
from recipe import asked
from recipe.bases import JOINT_BASE
from recipe.joint.blend import fit_weights
from recipe.joint.cases import Case, drawn
from recipe.joint.export import MAX_WINDOWS, WINDOW, export
from recipe.joint.families import Family, families, yes_no
from recipe.joint.network import from_entailment_model
from recipe.joint.train import train
from recipe.joint.vocabulary import prune
from recipe.options import recipe_parser
from recipe.prose.corpus import some

_ROUNDS = ((7000, 0, 8e-5), (3500, 3500, 8e-5), (3500, 2500, 6e-5))  # questions, users' requests, learning rate
_LONGEST_STATE, _LONGEST_REQUEST = 200, 260  # characters; short cases teach more for their cost
_KEPT = {"noul": 1.0, "score": 0.8, "choice": 0.25}  # a choice costs a pass for each answer


def main() -> None:
    parser = recipe_parser("joint", __doc__, JOINT_BASE)
    parser.add_argument("--scale", type=int, default=1, help="train on this many times as many cases")
    options = parser.parse_args()
    folder, every, random = options.out / FOLDER, families(options.data), Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    requests = [Case(row["state"], yes_no(row["question"]), int(row["answer"])) for row in asked.rows(options.data)]

    base = options.base.folder()
    states = {state for family in every for state, _ in family.states} | {case.state for case in requests}
    network = from_entailment_model(base, prune(base / TOKENIZER_FILE, sorted(states), folder / TOKENIZER_FILE))
    tokenizer = PairTokenizer(folder / TOKENIZER_FILE, WINDOW, MAX_WINDOWS)
    requests = [case for case in requests if len(case.state) < _LONGEST_REQUEST]
    for of_questions, of_requests, rate in _ROUNDS:
        cases = some(_questions(every, random), options.scale * of_questions, random)
        cases += some(requests, options.scale * of_requests, random)
        train(network, tokenizer, some(cases, options.sample, random) if options.sample else cases, rate)
    export(network, folder)
    unseen = [family for family in every if family.held_out][: options.sample]
    (folder / WEIGHTS_FILE).write_text(json.dumps(fit_weights(CalibratedModel.load(SHIPPED / "prose"), folder, unseen)))


def _questions(every: Sequence[Family], random: Random) -> list[Case]:
    cases = drawn([family for family in every if not family.held_out], random)
    return [case for case in cases if len(case.state) < _LONGEST_STATE and random.random() < _KEPT[case.question.type]]


if __name__ == "__main__":
    main()
