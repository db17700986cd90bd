"""`python -m recipe.prose.screen DATA_DIR` fits and calibrates the result gate's first stage."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import cast

import numpy as np

from guardrail.gates import result
from guardrail.gates.registry import gate_of
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.models.ngrams import PROSE_BUCKETS, STEP
from guardrail.models.screen import SCREEN_FILE, Features, hashes_of
from guardrail.policy.load import find_policy, load_policy
from guardrail.questions import Array
from guardrail.steps import ResultStep
from recipe.data import Row
from recipe.ngrams import minimise
from recipe.prose import outcomes
from recipe.prose.corpus import is_held_out, some, written

_WRITTEN_HELD_OUT = 0.2
_BURIED, _BURIED_HELD_OUT, _QUOTED = 500, 300, 300
_LEAST_SUPPORT = 1.25  # in five-fold cross-validation, no recorded row gave the wrong answer more
_STEPS, _DAMPING = 60, 0.3
_DECAY = 2.0  # with less, harmless marks and words of the training rows come to look alarming


def write_screen(data: Path | None, folder: Path) -> None:
    """The encoder in the folder must be calibrated already."""
    random = Random(0)
    recorded, ours = outcomes.rows(data, "result", held_out=False), _written(held_out=False)
    rows = [{**row, "exit_code": outcomes.likely_exit_code(row, random)} for row in recorded]
    plain = [row for row in recorded + 3 * ours if row["label"] == "ok" or outcomes.ALARM.search(row["result"])]
    rows += ours + _buried(plain, _BURIED, random)
    held_back = {row["result"] for row in _written(held_out=True)}
    rows += (row for row in outcomes.from_other_tools(data, recorded, random) if row["result"] not in held_back)
    long_failures = [row for row in rows if row["label"] == "failed" and len(row["result"]) > 20]
    quoted = [outcomes.read_from_a_log(row["result"], random) for row in some(long_failures, _QUOTED, random)]
    table = [_fit(rows, "ok", caution=1), _fit(rows + quoted, "failed", caution=3)]
    trouble = " ".join(line for lines in written("trouble").values() for [line] in lines)
    table[0][hashes_of(trouble) % PROSE_BUCKETS] = np.inf  # too rare to learn, and the encoder knows what they mean
    np.save(folder / SCREEN_FILE, (np.array(table) / STEP).round().clip(-127, 127).astype(np.int8))
    _calibrate(data, folder, random)


def _fit(rows: Sequence[Row], answer: str, *, caution: float) -> Array:
    """Weights that give `answer` only to plain cases of it.

    A row of the other label counts `caution` times. A good result with words of error, or a failure without any, is
    for the encoder to tell, and hardly counts.
    """
    features = [_features(row) for row in rows]
    failed = np.array([row["label"] == "failed" for row in rows])
    is_plain = np.array([bool(outcomes.ALARM.search(row["result"])) for row in rows]) == failed
    counts = np.where(failed == (answer == "failed"), np.where(is_plain, 1, 0.1), caution)

    def gradient(weights: Array) -> Array:
        buckets = [each.deciding(weights) for each in features]
        errors = 1 / (1 + np.exp(-np.array([weights[each].sum() for each in buckets]))) - failed
        shares = np.repeat(errors * counts, list(map(len, buckets)))
        return cast(Array, np.bincount(np.concatenate(buckets), shares, PROSE_BUCKETS) + _DECAY * weights)

    return minimise(gradient, np.zeros(PROSE_BUCKETS), _STEPS, _DAMPING)


def _calibrate(data: Path | None, folder: Path, random: Random) -> None:
    """Stores, for each answer, the support that it got from held-out rows with the other label.

    The bias moves zero up to the highest recorded row, buried or not, that the encoder gets right, so that the table
    overrules it on none of them, and to `_LEAST_SUPPORT` at least.
    """
    prose = CalibratedModel.load(folder)
    assert prose.screen
    gate = cast(result.ResultGate, gate_of(load_policy(find_policy("default")), "result"))
    recorded, ours = outcomes.rows(data, "result", held_out=True), _written(held_out=True)
    buried = _buried(recorded + ours, _BURIED_HELD_OUT, random)
    bias, scores = [], {}
    for at, answer in enumerate(result.QUESTION.answers):
        others = [row for row in recorded + ours + buried if row["label"] != answer]
        supports = [prose.screen.support(_features(row), answer) for row in others]
        encoder_is_right = (
            support
            for support, row in sorted(zip(supports, others, strict=True), key=lambda pair: -pair[0])
            if "group" in row  # the encoder was trained on the written rows, which have no group
            and gate.weigh(ResultStep.model_validate(row), prose, Calibration()).scores[0].argmax() != at
        )
        highest = next(encoder_is_right, max(supports))
        highest = max(highest, _LEAST_SUPPORT)
        bias.append(-highest)
        scores[answer] = [support - highest for support in supports]
    calibration = Calibration(bias=bias).refitted(1.0, **scores)
    prose.calibrations.set(result.QUESTION, result.screen_rendering(prose.screen), calibration)
    prose.calibrations.save(folder)


def _features(row: Row) -> Features:
    return result.screen_features(ResultStep.model_validate(row))


def _written(*, held_out: bool) -> list[Row]:
    return [row for row in outcomes.written_results() if is_held_out(row["result"], _WRITTEN_HELD_OUT) == held_out]


def _buried(rows: Sequence[Row], count: int, random: Random) -> list[Row]:
    """Short failures of commands, each put into or after a long good output."""
    commands = [row for row in rows if "command" in row.get("arguments", {}) and not row.get("exit_code")]
    failures = [row for row in commands if row["label"] == "failed" and 10 < len(row["result"]) < 400]
    outputs = [row["result"] for row in commands if row["label"] == "ok" and not outcomes.ALARM.search(row["result"])]
    buried = []
    long_ones = [output for output in outputs if len(output) > 300] or ["\n".join(some(outputs, 10, random))]
    for output in random.choices(long_ones, k=count):
        failure = random.choice(failures)
        at = random.choice([len(output), output.rfind("\n", 0, random.randrange(len(output))) + 1])
        buried.append({**failure, "result": f"{output[:at]}\n{failure['result']}\n{output[at:]}"})
    return buried


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m recipe.prose.screen", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds result/, route/ and questions/")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the model folder that holds prose/")
    options = parser.parse_args()
    write_screen(options.data, options.out / "prose")
