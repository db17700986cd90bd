"""`guardrail allow`: turning an ask into a rule in the user's own policy."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from guardrail._util.text import brief, printable
from guardrail.cli.common import ModelOption, NoLog, PolicyOption, audited, check_model, open_log
from guardrail.errors import GuardrailError
from guardrail.gates.registry import is_logged_call
from guardrail.guard import Guard
from guardrail.learning.allowing import Places
from guardrail.learning.call_rules import has_grave_stop
from guardrail.policy.hooks import hooks, policy_here
from guardrail.policy.load import find_policy, load_policy
from guardrail.policy.writing import rule_line
from guardrail.storage.log import Row
from guardrail.storage.tables import decisions


def allow(
    row_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="An id from `guardrail log`, or its start.")
    ] = None,
    policy: PolicyOption = None,
    model: ModelOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Write the rule without asking.")] = False,
) -> None:
    """Add a rule to your policy that allows the last call that asked.

    Give an id to pick another call. The rule is shown before it is written.
    """
    check_model(model)
    row = _find(row_id, policy)
    guard = audited(Guard(policy_here(policy), model=model, log=False, reload=False))
    call = Places(guard, policy).call(row)
    print(f"The call: {printable(brief(row))}\nIn: {printable(call.facts.cwd)}")
    if (verdict := call.verdict()).action == "allow":
        print(f"{call.place.own.file} already allows this call, so nothing is written.")
        print(f"When it was made: {printable(row['verdict']['reason'])}")
        return
    edit = call.edit_to_allow(rules := call.rules_to_allow(verdict))
    print(f"\nTo be added to {edit.file}:", *(f"  {rule_line(rule)}" for rule in rules), "", sep="\n")
    if has_grave_stop(verdict):
        print("The call may do lasting harm, so it is allowed word for word only.")
    _confirm(yes)
    edit.save()
    print("Written. A hook follows it at once, and a guard that was started with this file within two seconds.")


def _find(row_id: str | None, policy: str | None) -> Row:
    """In the log of the policy in use, or in the hook's, where that is another."""
    files = [find_policy(policy), *(hook.policy_file(Path.cwd()) for hook in ([] if policy else hooks()))]
    was_asked = (decisions.c.local_action == "ask") & ~(
        (decisions.c.action == "allow") & (decisions.c.decided_by == "judge")
    )
    wanted = decisions.c.id.startswith(row_id, autoescape=True) if row_id else was_asked
    rows: list[Row] = []
    for each in {each.log.url: each for each in map(load_policy, files)}.values():
        with suppress(NoLog):
            rows += open_log(each).rows(is_logged_call(), wanted, last=2)
    if not rows:
        problem = f"No logged call has the id {row_id!r}" if row_id else "No call has been asked about"
        raise GuardrailError(f"{problem}. `guardrail log` lists the calls.")
    if row_id and len(rows) > 1:
        raise GuardrailError(f"Several ids start with {row_id!r}. Give more of it.")
    return max(reversed(rows), key=lambda row: row["verdict"]["time"])


def _confirm(yes: bool) -> None:
    if not yes and not typer.confirm("Write it?"):
        print("Nothing was written.", file=sys.stderr)
        raise typer.Exit(1)
