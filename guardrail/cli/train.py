"""`guardrail train` and `guardrail rollback`."""

import shutil
from collections import defaultdict
from dataclasses import asdict
from functools import partial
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
from guardrail.learning.drafted_examples import MOST_DRAFTS, drafted, drafts_file, write_drafts
from guardrail.learning.files import read_tools
from guardrail.learning.labelled import Labelled, read_labelled
from guardrail.learning.sources import logged_labels, once_each
from guardrail.learning.takeover import Training
from guardrail.learning.trainer import Trainer
from guardrail.models.kinds import Kind
from guardrail.models.store import Store, Trained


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
    guard, catalogue = local_guard(policy, model), read_tools(tools) if tools else None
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
    names = [gate] if gate else dict.fromkeys(row.step.gate for row in rows)
    if drafts := [row for name in names for row in drafted(guard.policy, name)]:
        _say(f"{len(drafts):,} drafted examples teach too, but set no threshold.")
    trainings, accepted = [], defaultdict[Store, list[Trained]](list)
    gates = _by_gate(guard, once_each(drafts + rows), gate, include_jev)
    if not out and any(map(guard.models.ignores_training, gates)):
        raise ModelError("The model `shipped` ignores all training. Leave it out, or write to a folder with --out.")
    target = _output_store(guard, out) if out else None
    for name, labelled in gates.items():
        store = target or guard.models.trained_for(name)[0]
        training = Trainer(guard, name, store, partial(_say, gate=name)).train(labelled, full=full)
        takes_over = bool(out or force or not training.objection)
        if takes_over:
            accepted[store].append(training.trained)
        else:
            shutil.rmtree(store.path / training.trained.head)
        trainings.append((training, takes_over))
    for store, trained in accepted.items():
        store.activate(trained)
    if as_json:
        print_json([asdict(t) | {"trained": t.trained.model_dump(), "saved": saved} for t, saved in trainings])
    for training, takes_over in () if as_json else trainings:
        _print(guard, training, out, takes_over)
    raise typer.Exit(0 if all(takes_over for _, takes_over in trainings) else 1)


def rollback(policy: PolicyOption = None, model: ModelOption = None) -> None:
    """Undo the last training.

    Running guards go back to the earlier model at their next decision.
    """
    guard = local_guard(policy, model)
    stores = [guard.models.trained_for(gate)[0] for gate in guard.policy.gate_names]  # a gate may have its own
    store = max(stores, key=lambda store: max((trained.head for trained in store.in_use), default=""))
    for trained in store.roll_back():
        print(printable(f"`{trained.gate}` no longer uses its training of {trained.time}."))


def _logged(guard: Guard, gate: str | None, *, may_be_missing: bool) -> list[Labelled]:
    try:
        rows, passed_over = logged_labels(open_log(guard.policy), guard.policy, gate)
    except NoLog:
        if may_be_missing:
            return []
        raise
    for reason, count in passed_over.items():
        _say(f"{count:,} labels {reason}.")
    return rows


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


def _by_gate(guard: Guard, rows: list[Labelled], only: str | None, include_jev: bool) -> dict[str, list[Labelled]]:
    usable = [row for row in rows if include_jev or row.by != "jev"]
    if len(usable) < len(rows):
        _say(f"{len(rows) - len(usable):,} labels are Jev's. Check its terms before you add --include-jev.")
    gates = defaultdict(list)
    for row in usable:
        if only in (None, row.step.gate):
            gates[row.step.gate].append(row)
    if not gates:
        raise StepError("There are no labels to learn from. Give steps a `label`, or label some in `guardrail review`.")
    kinds = (Kind.of(guard.models.source_of(gate)) for gate in gates)
    if not include_jev and any(kind and kind.labelled_by == "jev" for kind in kinds):
        raise ModelError("This would train on Jev's answers. Check its terms before you add --include-jev.")
    return gates


def _output_store(guard: Guard, out: Path) -> Store:
    """A new folder starts with the trainings that are in use, so that the other gates stay as they are."""
    store = Store(out.expanduser().absolute())
    if store.path.is_file():
        raise ModelError(f"--out needs a folder, and {out} is a file.")
    in_use = [(read, trained) for read, trained in map(guard.models.trained_for, guard.policy.gate_names) if trained]
    if in_use and not store.exists():
        store.adopt(in_use)
    return store


def _print(guard: Guard, training: Training, out: Path | None, takes_over: bool) -> None:
    gate, held_out, (before, after) = training.trained.gate, training.held_out, training.compared
    print(printable(f"`{gate}`, from {training.trained.labels:,} labels"))
    tallies = {"in use": before, "trained": after} | ({"trained, old rows too": held_out} if after != held_out else {})
    if training.persons_sample:
        tallies["trained, a person's sample"] = training.persons_sample
    print_table(
        ("held out", "rows", "right", "decided locally", "errors among those"),
        (
            (name, f"{t.rows:,}", f"{1 - t.wrong / t.rows:.1%}", f"{t.local / t.rows:.1%}", t.failures)
            for name, t in tallies.items()
            if t.rows
        ),
    )
    print(f"The bound of {guard.gates[gate].bound:.1%} is approximate, and holds only for traffic like these rows.")
    if not held_out.local:
        print("It escalates everything: too few labels were picked at random, or too many disagree, to meet the bound.")
    if training.labels_wanted is None:
        print("By a person's labels, even its surer answers are wrong too often. It needs more labels to learn from.")
    elif training.labels_wanted:
        print(
            f"For a person's labels to set the threshold, it needs about {training.labels_wanted:,} more. "
            "Label the random samples in `guardrail review`, and train again."
        )
    elif training.persons_sample:
        print("A person's sample sets the threshold. The other rows count the judge's mistakes against the model too.")
    if training.objection:
        print(f"{'Note that' if takes_over else 'The model in use stays, because'} {training.objection}.")
    if takes_over:
        print(f"Wrote {out}. Use it with --model." if out else "It takes over now. `guardrail rollback` undoes that.")
    print()


def _say(text: str, gate: str | None = None) -> None:
    typer.echo(printable(f"{gate}: {text}" if gate else text), err=True)
