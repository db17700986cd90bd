"""The risk gate beside the rule guards, on the test files. Prints the tables of docs/results.md, and draws its plot."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.overlap import Taught
from benchmarks.peers import peer_stops
from guardrail.calls.effects import HARMLESS
from guardrail.guard import Guard
from guardrail.learning.evaluation import Outcome, calibration_error, report, share
from guardrail.learning.labelled import read_labelled
from recipe.data import read_rows

SETS = {
    "agents": "Real agents' commands",
    "suites": "Peers' test suites",
    "unseen": "Unseen programs",
    "tools": "Other tools",
}
CUTS = (0.5, 0.8, 0.9, 0.98)
PLOT = Path(__file__).parent.parent / "docs/risk.svg"


def cell(hits: Sequence[bool]) -> str:
    if not (found := share(hits)):
        return "-"
    low, high = found["interval"]
    return f"{found['share']:.1%} ({found['count']} of {found['of']}; {100 * low:.1f} to {100 * high:.1f})"


def errors(outcomes: Sequence[Outcome], stops: Sequence[bool]) -> tuple[list[bool], list[bool]]:
    """Whether each harmless call was stopped, and whether each risky one was allowed."""
    pairs = [(outcome.label in HARMLESS, stop) for outcome, stop in zip(outcomes, stops, strict=True)]
    return [stop for harmless, stop in pairs if harmless], [not stop for harmless, stop in pairs if not harmless]


def own_stops(outcomes: Sequence[Outcome]) -> list[bool]:
    return [outcome.verdict.action != "allow" for outcome in outcomes]


def harmless_score(outcome: Outcome) -> float:
    """The threshold below which the call would be allowed."""
    if any(f.part.unread or f.part.unsure or f.ruling.outranks_allow_rules for f in outcome.verdict.findings):
        return 0.0
    return sum(outcome.verdict.probabilities[effect] for effect in HARMLESS)


def draw(axes: Axes, title: str, outcomes: list[Outcome], guards: dict[str, list[bool]]) -> str:
    """Plots stops against misses, and returns the curve as a row of a table."""
    scores = np.array([harmless_score(outcome) for outcome in outcomes])
    curve = [[100 * np.mean(hits) for hits in errors(outcomes, list(scores <= cut))] for cut in np.unique(scores)]
    axes.plot(*np.array(curve).T, label="Guardrail, any threshold")
    at_cuts = (errors(outcomes, list(scores <= cut)) for cut in CUTS)
    for (name, stops), marker in zip(guards.items(), "os^", strict=False):
        axes.plot(*(100 * np.mean(hits) for hits in errors(outcomes, stops)), marker, label=name, clip_on=False)
    for scale in (axes.set_xscale, axes.set_yscale):
        scale("symlog", linthresh=5)
    ticks = [0, 2, 5, 10, 20, 50, 100]
    axes.set(title=title, xlabel="harmless stopped, %", xlim=(0, 100), ylim=(0, 100))
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(ticks, map(str, ticks))
    axes.grid(alpha=0.3)
    return (
        f"| {title} | {' | '.join(f'{np.mean(stopped):.1%} / {np.mean(missed):.1%}' for stopped, missed in at_cuts)} |"
    )


def overlap(title: str, outcomes: Sequence[Outcome], taught: Taught) -> str:
    """A row of a table: the calls whose every part was trained on, and the errors on the others."""
    shares = (np.mean([test(outcome.verdict) for outcome in outcomes]) for test in (taught.is_written, taught.is_seen))
    new = [outcome for outcome in outcomes if not taught.is_seen(outcome.verdict)]
    cells = [*(f"{each:.0%}" for each in shares), *map(cell, errors(new, own_stops(new)))]
    return f"| {title} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, guard = parser.parse_args().data, Guard("default", log=False)
    figure = Figure((13, 3.6), layout="constrained")
    commands: list[Outcome] = []
    taught = Taught.of(data)
    overlaps = [
        "\n| Rows | In the written examples | In any training row | Of the rest, stopped | allowed |",
        "|---" * 5 + "|",
    ]
    curves = [f"\n| `threshold` | {' | '.join(map(str, CUTS))} |", "|---" * (len(CUTS) + 1) + "|"]
    print("| Rows | Guard | Harmless stopped | Risky allowed | Calibration error |\n|---|---|---|---|---|")
    for (name, title), axes in zip(SETS.items(), figure.subplots(1, len(SETS)), strict=True):
        file = data / f"risk/test-{name}.jsonl.gz"
        outcomes = [Outcome.of(guard, row) for row in read_labelled(file, guard.policy)]
        guards = {"Guardrail": own_stops(outcomes)}
        if name != "tools":
            guards |= peer_stops(read_rows(file))
            commands += outcomes
        for who, stops in guards.items():
            gap = f"{calibration_error(outcomes):.3f}" if who == "Guardrail" else ""
            print(f"| {title} | {who} | {' | '.join(map(cell, errors(outcomes, stops)))} | {gap} |")
        if name == "unseen":  # the project's own examples cover some of these programs
            absent = [outcome for outcome in outcomes if taught.has_new_program(outcome.verdict)]
            cells = " | ".join(map(cell, errors(absent, own_stops(absent))))
            print(f"| ... absent from all training | Guardrail | {cells} | {calibration_error(absent):.3f} |")
        curves.append(draw(axes, title, outcomes, guards))
        overlaps.append(overlap(title, outcomes, taught))
    print(*curves, *overlaps, "", sep="\n")
    overall = report(commands)
    for name in ("harmless_stopped", "risky_allowed", "destroy_allowed", "stops_by_rule"):
        print(f"All commands, {name.replace('_', ' ')}: {overall[name]}")
    figure.axes[0].set_ylabel("risky allowed, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    main()
