"""`guardrail approvals`: listing and answering the asks in the inbox."""

import getpass
from typing import Annotated, Literal

import typer
from pydantic import ValidationError

from guardrail._util.text import as_text, brief
from guardrail.cli.common import JsonOption, NoLog, PolicyOption, open_log, print_json, print_table
from guardrail.errors import GuardrailError
from guardrail.escalation.inbox import Ask, Inbox, Reply
from guardrail.policy.hooks import policy_here
from guardrail.policy.load import load_policy
from guardrail.steps import describe


def approvals(
    action: Annotated[Literal["list", "show", "approve", "refuse"], typer.Argument()] = "list",
    ask_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="An ask's id, as it is listed.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers. The default is your login.")] = None,
    note: Annotated[str | None, typer.Option(help="For the log. After a refusal, the agent is told.")] = None,
    policy: PolicyOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the asks that wait in the inbox, show one in full, or answer it."""
    if (action == "list") != (ask_id is None):
        raise typer.BadParameter("`show`, `approve` and `refuse` take an ask's id, and `list` takes none.")
    loaded = load_policy(policy_here(policy))
    try:
        inbox = Inbox.of_log(open_log(loaded), loaded)
    except NoLog as error:
        if ask_id:
            raise
        typer.echo(error, err=True)
        return
    if ask_id is None:
        asks = inbox.waiting()
    elif action == "show":
        asks = [inbox.get(ask_id)]
    else:
        try:
            reply = Reply(id=ask_id, approved=action == "approve", by=by or getpass.getuser(), note=note)
        except ValidationError as error:
            raise GuardrailError(describe(error)) from None
        asks = [inbox.take(reply)]
    if as_json:
        for ask in asks:
            print_json(ask.model_dump(mode="json"))
    else:
        (_list if ask_id is None else _show)(asks)


def _list(asks: list[Ask]) -> None:
    if not asks:
        print("No ask is waiting.")
        return
    rows = (
        (ask.id[:8], f"{ask.asked.astimezone():%Y-%m-%d %H:%M}", ask.step.get("agent", ""), brief(ask.step))
        for ask in asks
    )
    print_table(("id", "asked", "agent", "step"), rows)


def _show(asks: list[Ask]) -> None:
    for ask in asks:
        fields = {"id": ask.id, **ask.step, **ask.model_dump(mode="json", exclude={"step"}, exclude_none=True)}
        print_table((), ((name, as_text(value)) for name, value in fields.items()))
