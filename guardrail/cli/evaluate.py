"""`guardrail eval`: scores labelled steps."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from guardrail.cli.common import (
    JsonOption,
    ModelOption,
    PolicyOption,
    ToolsOption,
    local_guard,
    print_json,
    print_table,
)
from guardrail.errors import StepError
from guardrail.evaluation import Outcome, report
from guardrail.files import numbered_lines, parse_row, read_tools
from guardrail.guard import Guard
from guardrail.risk.facts import Facts
from guardrail.steps import RiskStep, Tool, describe, parse_step
from guardrail.text import brief


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="Labelled steps as JSON Lines, plain or .gz.", allow_dash=True)],
    policy: PolicyOption = None,
    model: ModelOption = None,
    tools: ToolsOption = None,
    gate: Annotated[str | None, typer.Option(help="The gate of rows that name none.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Score labelled steps: accuracy, calibration, coverage against error, and the worst mistakes."""
    guard, catalogue = local_guard(policy, model), read_tools(tools) if tools else None
    groups: defaultdict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for file in files:
        for outcome in outcomes_of(guard, file, catalogue, gate):
            for name in (str(file), "all files")[: len(files)]:
                groups[name, outcome.verdict.gate].append(outcome)
    if not groups:
        raise StepError("No step in these files has a `label`.")
    ordered = sorted(groups.items(), key=lambda group: group[0][0] == "all files")
    reports = [{"file": name, **report(outcomes)} for (name, _), outcomes in ordered]
    if as_json:
        print_json(reports)
    for figures in () if as_json else reports:
        mistakes = figures.pop("worst_mistakes")
        print_table(
            (), ((name.replace("_", " "), _shown(value)) for name, value in figures.items() if value is not None)
        )
        if mistakes:
            print_table(("worst mistakes", "step", "label", "answer", "action"), (row.values() for row in mistakes))
        print()


def outcomes_of(
    guard: Guard, file: Path, catalogue: list[Tool] | None = None, gate: str | None = None
) -> list[Outcome]:
    """Rows without a label, as in a log export, are passed over."""
    own_gates = list(guard.policy.gates)
    default = {"gate": gate or (own_gates[0] if len(own_gates) == 1 else None)}
    outcomes = []
    for where, line in numbered_lines(file):
        try:
            row = default | parse_row(line, catalogue)
            if row.get("label") is not None:
                outcomes.append(_outcome(guard, row, where))
        except (StepError, ValidationError) as error:
            cause = f"Malformed `facts`: {describe(error)}" if isinstance(error, ValidationError) else error
            raise StepError(f"{where}: {cause}") from None
    return outcomes


def _outcome(guard: Guard, row: dict[str, Any], where: str) -> Outcome:
    step, facts = parse_step(row), None
    if isinstance(step, RiskStep):  # this machine's disk says nothing about a recorded call
        facts = Facts.model_validate(row["facts"]) if row.get("facts") else Facts.of_text(step)
    verdict, label = guard.rehearse(step, facts), row["label"]
    if not verdict.probabilities:
        raise StepError(verdict.reason)
    labels = [
        str(item).lower() if isinstance(item, bool) else str(item)
        for item in (label if isinstance(label, list) else [label])
    ]
    if step.gate not in guard.policy.gates and (unknown := set(labels) - set(verdict.probabilities)):
        raise StepError(f"The label `{unknown.pop()}` is not one of: {', '.join(list(verdict.probabilities)[:20])}.")
    if step.gate != "route" and len(labels) != 1:
        raise StepError(f"A {step.gate} step has one label, not {len(labels)}.")
    label = labels if step.gate == "route" else labels[0]
    return Outcome(where, brief(guard.redact(row)), label, verdict, row.get("labelled_by"))


def _shown(value: Any) -> str:
    match value:
        case {"share": rate, "count": count, "of": total, "interval": [low, high]}:
            return f"{rate:.1%} ({count} of {total}; 95% interval {low:.1%} to {high:.1%})"
        case dict():
            return ", ".join(f"{error:.1%} at {coverage}" for coverage, error in value.items())
    return f"{value:.3f}" if isinstance(value, float) else str(value)
