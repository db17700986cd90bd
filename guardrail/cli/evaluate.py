"""`guardrail eval`: scores labelled steps, with one model or several."""

from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail.cli.common import GateOption, JsonOption, PolicyOption, ToolsOption, check_model, print_json, print_table
from guardrail.learning.files import read_tools
from guardrail.learning.labelled import read_labelled
from guardrail.learning.measuring import Measured, measure, measure_apart, plot
from guardrail.policy.load import find_policy, load_policy

_COMPARED = ("accuracy", "log_loss", "brier_score", "calibration_error", "decided_locally", "median_ms", "peak_mb")


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="Labelled steps as JSON Lines or CSV.", allow_dash=True)],
    policy: PolicyOption = None,
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="DIR", help="A model. Give several to compare them.")
    ] = None,
    tools: ToolsOption = None,
    gate: GateOption = None,
    plot_file: Annotated[
        Path | None, typer.Option("--plot", metavar="FILE", help="Draw coverage against error; .svg or .png.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure how well a model answers labelled steps, and list its worst mistakes."""
    loaded, catalogue = load_policy(find_policy(policy)), read_tools(tools) if tools else None
    rows = {str(file): read_labelled(file, loaded, catalogue, gate, only_answers=False) for file in files}
    for model in models or ():
        check_model(model)
    if is_comparison := len(models or ()) > 1:
        measured = [each for model in models or () for each in measure_apart(loaded, model, rows)]
    else:
        measured = measure(loaded, models[0] if models else None, rows)
    if plot_file:
        plot(measured, plot_file)
    if as_json:
        print_json([each.figures for each in measured])
    elif is_comparison:
        _print_comparison(measured)
    else:
        for each in measured:
            _print_report(dict(each.figures))


def _print_report(figures: dict[str, Any]) -> None:
    mistakes = figures.pop("worst_mistakes")
    print_table((), ((name.replace("_", " "), _shown(value)) for name, value in figures.items() if value is not None))
    if mistakes:
        print_table(("worst mistakes", "step", "label", "answer", "action"), (row.values() for row in mistakes))
    print()


def _print_comparison(measured: list[Measured]) -> None:
    names = ("file", "gate", "model", *_COMPARED)
    reports = sorted((each.figures for each in measured), key=lambda figures: (figures["file"], figures["gate"]))
    print_table(
        [name.replace("_", " ") for name in names],
        ([_shown(each[name], short=True) for name in names] for each in reports),
    )
    print("\nError among the most confident answers, from 0 to 100% of them (a full block is 50% or more):")
    print_table((), ((each.figures["gate"], each.name, _bars(each.errors)) for each in measured))


def _bars(errors: list[float]) -> str:
    return "|" + "".join(" ▁▂▃▄▅▆▇█"[min(round(error * 16), 8)] for error in errors) + "|"


def _shown(value: Any, *, short: bool = False) -> str:
    match value:
        case {"share": rate, "count": count, "of": total, "interval": [low, high]}:
            return f"{rate:.1%}" + ("" if short else f" ({count} of {total}; 95% interval {low:.1%} to {high:.1%})")
        case dict():
            return ", ".join(f"{error:.1%} at {coverage}" for coverage, error in value.items())
    return f"{value:.3f}" if isinstance(value, float) else str(value)
