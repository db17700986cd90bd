"""`guardrail status`: the review page's overview, as text or JSON."""

import warnings
from collections.abc import Iterable

from pydantic_core import to_jsonable_python
from rich.filesize import decimal

from guardrail._util.text import printable
from guardrail.cli.common import (
    AgentOption,
    JsonOption,
    ModelOption,
    NoLog,
    PolicyOption,
    ProjectOption,
    SinceOption,
    UntilOption,
    audited,
    local_guard,
    open_log,
    print_json,
    print_table,
    scope_of,
)
from guardrail.learning.allowing import Places
from guardrail.policy.hooks import policy_here
from guardrail.review.outcomes import OUTCOMES, SETTLERS
from guardrail.review.overview import Overview, Rate, overview
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog
from guardrail.storage.traffic import Traffic

_BAR = 30  # characters


def status(
    policy: PolicyOption = None,
    model: ModelOption = None,
    project: ProjectOption = None,
    agent: AgentOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what is installed and in force here, and what the guard has done.

    The figures are those of the review page's overview.
    """
    scope, guard = scope_of(project, agent, since, until), audited(local_guard(policy_here(policy), model))
    try:
        log = open_log(guard.policy)
    except NoLog:
        log = DecisionLog(Database(None))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a broken bound is among the figures
        figures = overview(log, guard, Places(guard, policy), Traffic(log, scope))
    if as_json:
        print_json(to_jsonable_python(figures))
        return
    print_table((), figures.setup.lines)
    for warning in figures.warnings:
        print(f"\nNote: {printable(warning)}")
    if figures.is_log_empty:
        print("\nNothing has been logged yet. Run your agent with the guard, and come back.")
        return
    _print_interruptions(figures)
    if (copies := figures.copies).count:
        print(f"\nKept copies: {copies.count:,} ({decimal(copies.bytes)}). `guardrail restore` lists them.")
    _section("Gates", (), _gate_lines(figures))


def _print_interruptions(figures: Overview) -> None:
    if not figures.total.calls:
        print("\nNo logged call matches." if figures.scope.conditions() else "\nNo call has been logged.")
        return
    print(f"\n{'Matching' if figures.scope.conditions() else 'In all'}: {_in_words(figures.total)}")
    if not (figures.scope.since or figures.scope.until):
        print(f"Today: {_in_words(figures.today)}")
    outcomes = ((f"{count:,}", OUTCOMES[name]) for name, count in figures.outcomes.items() if count)
    _section("What became of the interruptions", (), outcomes)
    causes = ((each.meaning, f"{each.interruptions:,}", each.per_100) for each in figures.causes)
    _section("By cause", ("", "interruptions", "per 100 calls"), causes)
    if figures.total.interruptions and len(figures.periods) > 1:
        _section("Over time", ("from", "calls", "interruptions", "per 100 calls", ""), _period_lines(figures))
    calls = ((f"{c.interruptions:,}", f"{c.approved:,}", c.call, c.advice.text) for c in figures.most_interrupting)
    _section("Calls that interrupt most", ("times", "approved", "call", "to quiet it"), calls)
    refused = ((f"{each.time:%Y-%m-%d %H:%M}", OUTCOMES[each.outcome], each.call) for each in figures.refused)
    _section("Stopped, and not run", (), refused)


def _period_lines(figures: Overview) -> Iterable[tuple[object, ...]]:
    highest = max(period.rate.per_100 or 0 for period in figures.periods) or 1
    form = "%Y-%m-%d %H:%M" if figures.period_hours < 24 else "%Y-%m-%d"
    for period in figures.periods:
        if (rate := period.rate).per_100 is not None:
            bar = "#" * round(_BAR * rate.per_100 / highest)
            yield period.start.strftime(form), f"{rate.calls:,}", f"{rate.interruptions:,}", rate.per_100, bar


def _gate_lines(figures: Overview) -> Iterable[tuple[object, ...]]:
    for gate in figures.gates:
        settled = ", ".join(f"{count:,} {SETTLERS[name]}" for name, count in gate.settled_by.items() if count)
        yield gate.gate, " ".join([f"{gate.standing.headline}.", *gate.standing.details])
        if settled:
            yield "", f"Decisions: {settled}."


def _in_words(rate: Rate) -> str:
    if not rate.calls:
        return "no calls."
    return f"{rate.interruptions:,} of {rate.calls:,} calls interrupted, which is {rate.per_100} per 100."


def _section(title: str, headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> None:
    if rows := list(rows):
        print(f"\n{title}")
        print_table(headings, rows)
