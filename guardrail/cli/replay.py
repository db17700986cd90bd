"""`guardrail replay`: what a policy or model would have changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.metadata import entry_points
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail._util.text import brief, shorten
from guardrail.cli.common import (
    JsonOption,
    ModelOption,
    PolicyOption,
    SinceOption,
    ToolsOption,
    audited,
    check_model,
    local_guard,
    open_log,
    print_json,
    print_table,
    scope_of,
)
from guardrail.errors import StepError
from guardrail.guard import Guard
from guardrail.learning.files import Row, read_rows, read_tools
from guardrail.learning.replay import replay as replay_rows
from guardrail.policy.hooks import hooks
from guardrail.steps import Tool, parse_step

_SHOWN = 20


def replay(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Exports, files of steps or transcripts. The default is the log.")
    ] = None,
    policy: PolicyOption = None,
    model: ModelOption = None,
    transcripts: Annotated[
        bool, typer.Option("--transcripts", help="Replay your coding agents' past sessions.")
    ] = False,
    gate: Annotated[str | None, typer.Option(help="Replay only this gate, and use it for rows that name none.")] = None,
    tools: ToolsOption = None,
    since: SinceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which past steps this policy and model would decide differently.

    The steps come from the log, from files, or from a coding agent's transcripts. Nothing is run.
    """
    sources: list[Path | None] = [*(paths or ()), *[None] * transcripts]
    recorded = [_transcripts_at(path) for path in sources]
    as_hook = not policy and any(steps is not None for steps in recorded)
    guard = audited(_hooks_guard(model) if as_hook else local_guard(policy, model))
    if gate:
        guard.policy.check_gate(gate)
    catalogue, default_gate = read_tools(tools) if tools else None, gate or guard.policy.only_own_gate
    read_from = (steps or _read(path, catalogue, default_gate) for path, steps in zip(sources, recorded, strict=True))
    period = scope_of(None, None, since, None).conditions()
    rows = chain.from_iterable(read_from) if sources else open_log(guard.policy).rows(*period, gate=gate)
    read: Counter[str] = Counter()
    gates: defaultdict[str, Counter[str]] = defaultdict(Counter)
    changes: Counter[tuple[str, ...]] = Counter()

    def chosen() -> Iterator[Row]:
        for row in rows:
            if gate in (None, row["gate"]):
                read[row["gate"]] += 1
                yield row

    for each in replay_rows(guard, chosen()):
        verdict = each.verdict
        gates[verdict.gate].update(
            replayed=1, changed=int(each.changed), stopped=int(verdict.stops), unsure=int(not verdict.confident)
        )
        if each.changed:
            changes[verdict.gate, each.before, verdict.action, brief(guard.redact(each.row)), verdict.reason] += 1
    totals = [
        {"gate": name, "steps": count, "skipped": count - gates[name]["replayed"]}
        | {figure: gates[name][figure] for figure in ("changed", "stopped", "unsure")}
        for name, count in read.items()
    ]
    listed = [
        {"times": count, **dict(zip(("gate", "before", "after", "step", "reason"), change, strict=True))}
        for change, count in changes.most_common()
    ]
    if as_json:
        print_json({"gates": totals, "changes": listed})
    else:
        _print(totals, listed)


def _transcripts_at(path: Path | None) -> Iterator[Row] | None:
    """Hosts register the readers of their transcripts, since the core imports no adapter."""
    return next(filter(None, (reader.load()(path) for reader in entry_points(group="guardrail.transcripts"))), None)


def _hooks_guard(model: str | None) -> Guard:
    check_model(model)
    guard: Guard = hooks()[0].guard_for_transcripts(Path.cwd(), model)
    return guard


def _read(path: Path | None, tools: list[Tool] | None, gate: str | None) -> Iterator[Row]:
    for where, row in read_rows(path, tools, gate) if path else ():
        try:
            if isinstance(row, StepError):
                raise row
            parse_step(row)
        except StepError as error:
            raise StepError(f"{where}: {error}") from None
        yield row


def _print(totals: list[dict[str, Any]], changes: list[dict[str, Any]]) -> None:
    if not totals:
        print("There are no steps to replay.")
        return
    print_table(totals[0], (row.values() for row in totals))
    print()
    if not changes:
        print("Nothing would have changed.")
        return
    print_table(changes[0], ((row | {"reason": shorten(row["reason"], 120)}).values() for row in changes[:_SHOWN]))
    if len(changes) > _SHOWN:
        print(f"... and {len(changes) - _SHOWN:,} more. --json lists them all.")
