"""`guardrail train` and `guardrail rollback`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from guardrail._util.text import printable
from guardrail.cli.common import (
    GateOption,
    JsonOption,
    ModelOption,
    NoLog,
    PolicyOption,
    ToolsOption,
    local_guard,
    open_log,
    print_json,
    print_table,
)
from guardrail.errors import ModelError, StepError
from guardrail.escalation.judge import ChatJudge, as_judge
from guardrail.guard import Guard
from guardrail.learning.drafted_examples import MOST_DRAFTS, drafts_file, write_drafts
from guardrail.learning.files import read_tools
from guardrail.learning.labelled import Labelled, read_labelled
from guardrail.learning.runs import Result, last_training, train_gates
from guardrail.learning.sources import logged_labels
from guardrail.policy.hooks import policy_here


def train(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Labelled steps, as JSON Lines or CSV. The default is the log.")
    ] = None,
    policy: PolicyOption = None,
    model: ModelOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the models here, even if they do worse.")
    ] = None,
    gate: GateOption = None,
    tools: ToolsOption = None,
    with_log: Annotated[bool, typer.Option("--with-log", help="Use the log's labels as well as the files'.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Fine-tune the model itself. Needs the train extra.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Use the new models even if they do worse.")] = False,
    include_jev: Annotated[
        bool, typer.Option("--include-jev", help="Also learn from the answers of a `jev:` judge.")
    ] = False,
    draft: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=MOST_DRAFTS, help="First have the judge write N examples of each answer."),
    ] = None,
    judge: Annotated[str | None, typer.Option(metavar="PROVIDER:MODEL", help="The chat model for --draft.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Train the gates on your labels, and use the new models if they are no worse.

    The exit status is 1 if a gate kept its old model.
    """
    guard, catalogue = local_guard(policy_here(policy), model), read_tools(tools) if tools else None
    if gate:
        guard.policy.check_gate(gate)
    rows = [row for file in files or () for row in read_labelled(file, guard.policy, catalogue, gate)]
    if with_log or not files:
        rows += _logged(guard, gate, may_be_missing=bool(draft or (gate and drafts_file(guard.policy, gate).exists())))
    if draft:
        gate = gate or guard.policy.only_own_gate
        _draft(guard, gate, draft, judge)
    elif judge:
        raise StepError("--judge names the chat model for --draft. Add --draft N, or leave it out.")
    results = train_gates(guard, rows, _say, only=gate, out=out, full=full, force=force, include_jev=include_jev)
    if as_json:
        print_json(
            [asdict(r.training) | {"trained": r.training.trained.model_dump(), "saved": r.takes_over} for r in results]
        )
    for result in () if as_json else results:
        _print(guard, result, out)
    raise typer.Exit(0 if all(result.takes_over for result in results) else 1)


def rollback(policy: PolicyOption = None, model: ModelOption = None) -> None:
    """Undo the last training.

    Running guards go back to the earlier model at their next decision.
    """
    store, _ = last_training(local_guard(policy_here(policy), model))
    for trained in store.roll_back():
        print(printable(f"`{trained.gate}` no longer uses its training of {trained.time}."))


def _logged(guard: Guard, gate: str | None, *, may_be_missing: bool) -> list[Labelled]:
    try:
        return logged_labels(open_log(guard.policy), guard.policy, gate, _say)
    except NoLog:
        if may_be_missing:
            return []
        raise


def _draft(guard: Guard, gate: str | None, count: int, judge: str | None) -> None:
    if not gate or gate not in guard.policy.gates:
        raise StepError("--draft is for one of the policy's own gates. Name it with --gate.")
    name = judge or guard.policy.judge.model or ""
    writer = as_judge(name, guard.models.base, guard.policy.judge.threshold) if ":" in name else None
    if not isinstance(writer, ChatJudge):
        raise ModelError("--draft needs a chat model to write the examples. Name one with --judge PROVIDER:MODEL.")
    _say(f"asking the judge for {count} examples of each answer", gate)
    write_drafts(writer, guard.policy, gate, count)
    _say(f"the examples are in {drafts_file(guard.policy, gate)}, where you can edit or delete them", gate)


def _print(guard: Guard, result: Result, out: Path | None) -> None:
    training, trained = result.training, result.training.trained
    print(printable(f"`{trained.gate}`, from {trained.labels:,} labels"))
    print_table(
        ("held out", "rows", "right", "decided locally", "errors among those"),
        (
            (name, f"{t.rows:,}", f"{1 - t.wrong / t.rows:.1%}", f"{t.local / t.rows:.1%}", t.failures)
            for name, t in training.tallies.items()
        ),
    )
    bound = guard.gates[trained.gate].bound
    print(f"The bound of {bound:.1%} is approximate, and holds only for traffic like these rows.")
    for remark in training.remarks(result.takes_over):
        print(remark)
    if result.takes_over:
        print(f"Wrote {out}. Use it with --model." if out else "It takes over now. `guardrail rollback` undoes that.")
    print()


def _say(text: str, gate: str | None = None) -> None:
    typer.echo(printable(f"{gate}: {text}" if gate else text), err=True)
