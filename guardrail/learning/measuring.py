"""Measuring models on the same labelled rows."""

import multiprocessing
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guardrail._util import system
from guardrail._util.extras import require
from guardrail.errors import GuardrailError, ModelError
from guardrail.gates.audits import Floors
from guardrail.guard import Guard
from guardrail.learning.evaluation import Outcome, error_at, report
from guardrail.learning.labelled import Labelled
from guardrail.policy.schema import Policy

Files = Mapping[str, Sequence[Labelled]]

_COVERAGES = range(2, 101, 2)


@dataclass(frozen=True)
class Measured:
    """One model on one file's rows of one gate."""

    figures: dict[str, Any]
    errors: list[float]  # at each coverage

    @property
    def name(self) -> str:
        return f"{self.figures['model'] or 'in use'} on {Path(self.figures['file']).name}"


def measure(policy: Policy, model: str | None, files: Files) -> list[Measured]:
    guard = Guard(policy, model=model, approver="interrupt", log=False)
    guard.floors = Floors.of_existing_log(policy)
    groups: defaultdict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for file, rows in files.items():
        for row in rows:
            outcome = Outcome.of(guard, row)
            if not outcome.verdict.probabilities:
                raise ModelError(f"{row.where}: {outcome.verdict.reason}")
            for name in (file, "all files")[: len(files)]:
                groups[name, row.step.gate].append(outcome)
    return [
        Measured(
            {"file": name, "model": model, **report(outcomes, guard.redact), "peak_mb": peak_megabytes()},
            [error_at(outcomes, percent) for percent in _COVERAGES],
        )
        for (name, _), outcomes in sorted(groups.items(), key=lambda group: group[0][0] == "all files")
    ]


def measure_apart(policy: Policy, model: str, files: Files) -> list[Measured]:
    """Measures a model in a process of its own, so that the peak memory is that model's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(measure, policy, model, files).result()
        except BrokenProcessPool:
            raise ModelError(f"The process that ran {model} died. Is there enough memory for it?") from None


def peak_megabytes() -> int:
    return system.peak_memory() // 2**20


def plot(measured: Sequence[Measured], file: Path) -> None:
    require("matplotlib", "plot")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for each in measured:
        axes.plot(_COVERAGES, [100 * error for error in each.errors], label=each.name.replace("$", r"\$"))
    axes.set(xlabel="Most confident answers, %", ylabel="Wrong among them, %")
    axes.legend(fontsize="small")
    try:
        figure.savefig(file)
    except (OSError, ValueError) as error:
        raise GuardrailError(f"Cannot write {file}: {getattr(error, 'strerror', None) or error}") from None
