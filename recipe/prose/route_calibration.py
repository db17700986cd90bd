"""`python -m recipe.prose.route_calibration DATA_DIR` calibrates `route` alone, on held-out groups."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from guardrail.gates.registry import gate_of
from guardrail.gates.route.scores import score_tools
from guardrail.learning.labelled import Labelled
from guardrail.learning.remembering import remembering
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.policy.load import find_policy, load_policy
from guardrail.questions import Array
from guardrail.steps import RouteStep
from recipe.prose import routes
from recipe.prose.corpus import some

SPELLING_WEIGHTS = (0.0, 2.0, 4.0, 6.0, 9.0, 12.0)
_CATALOGUE_ROWS = 60  # whose tools together make a catalogue of about 200


def calibrate_route(data: Path | None, prose: CalibratedModel) -> None:
    """The temperature suits each request's own tools.

    The gaps and the chances of need come from large catalogues, and a fifth of them from tasks of several steps.
    """
    written = [case for catalogue in routes.written_catalogues(held_out=True) for case in catalogue]
    tasks = [case for catalogue in routes.written_tasks(held_out=True) for case in catalogue]
    public = routes.cases(data, held_out=True)
    own = [_labelled(case, random=False) for case in public + written if len(case.right) <= 1]
    others = [some([case for case in kind if case.right], 2 * len(tasks), Random(0)) for kind in (public, written)]
    crowded = [_labelled(case, random=True) for case in _in_large_catalogues(tasks + others[0] + others[1])]
    gate = gate_of(load_policy(find_policy("default")), "route")
    [entry], [found] = gate.entries, gate.calibrate(own + crowded, prose, _settings(own, prose))
    prose.calibrations.set(*entry, found.model_copy(update={"need": _need_weights(crowded, prose, found)}))


def _in_large_catalogues(cases: Sequence[routes.Case]) -> Iterator[routes.Case]:
    """Each case among the tools of many others."""
    shuffled = some(cases, len(cases), Random(0))
    for at in range(0, len(shuffled), _CATALOGUE_ROWS):
        group = shuffled[at : at + _CATALOGUE_ROWS]
        shared = {tool.name: tool for case in group for tool in case.right + case.wrong[:3]}
        for case in group:
            tools = shared | {tool.name: tool for tool in case.wrong}
            yield replace(case, wrong=[tool for name, tool in tools.items() if all(name != t.name for t in case.right)])


def _labelled(case: routes.Case, *, random: bool) -> Labelled:
    step = RouteStep(request=case.request, tools=case.right + case.wrong)
    return Labelled(step, [tool.name for tool in case.right], random=random)


def _settings(rows: list[Labelled], prose: CalibratedModel) -> Calibration:
    """The spelling weight and the bias that are right most often, with and without a tool counting alike."""
    steps = [row.step for row in rows]
    plain, spelled = ([score_tools(step, prose, Calibration(spelling=w)).request for step in steps] for w in (0, 1))
    needs_tool = np.array([bool(row.label) for row in rows])

    def balanced_accuracy(weight: float, bias: float) -> float:
        scores = [own + weight * (other - own) for own, other in zip(plain, spelled, strict=True)]
        is_none = np.array([each[-1] + bias > each[:-1].max(initial=-np.inf) for each in scores])
        is_first = np.array([len(each) > 1 and each[:-1].argmax() == 0 for each in scores])
        return float((is_first & ~is_none)[needs_tool].mean() + is_none[~needs_tool].mean()) / 2

    weight, bias = max(product(SPELLING_WEIGHTS, np.arange(-4, 5, 0.5).tolist()), key=lambda s: balanced_accuracy(*s))
    return Calibration(spelling=weight, bias=[bias])


def _need_weights(rows: list[Labelled], prose: CalibratedModel, calibration: Calibration) -> list[float]:
    """A logistic regression, with one sample for each tool of each request."""
    signs = np.concatenate([score_tools(row.step, prose, calibration).signs(calibration.temperature) for row in rows])
    needed = np.array([tool.name in row.label for row in rows for tool in row.step.tools])

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        odds = signs @ weights
        return float((np.logaddexp(0, odds) - needed * odds).sum()), (expit(odds) - needed) @ signs

    return list(minimize(loss_and_gradient, np.zeros(signs.shape[1]), jac=True).x.round(3).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipe.prose.route_calibration", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds route/")
    parser.add_argument("--model", type=Path, default=SHIPPED, help="the model folder that holds prose/")
    options = parser.parse_args()
    prose = remembering(CalibratedModel.load(options.model / "prose"))
    calibrate_route(options.data, prose)
    prose.calibrations.save(options.model / "prose")


if __name__ == "__main__":
    main()
