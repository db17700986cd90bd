"""`guardrail restore`: the copies that were kept before calls changed files."""

import os
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from guardrail._util.text import printable
from guardrail.calls.credentials import holds_secrets
from guardrail.cli.common import JsonOption, PolicyOption, print_json, print_table
from guardrail.policy.hooks import policy_here
from guardrail.policy.load import load_policy
from guardrail.storage.copies import Copies, Copy, CopyError, holds


def restore(
    path: Annotated[Path | None, typer.Argument(help="A file, or a folder whose missing files to put back.")] = None,
    id: Annotated[
        str | None, typer.Option(help="Put back the copy whose id starts like this, and not the latest.")
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="List the copies of PATH, and change nothing.")] = False,
    policy: PolicyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put back a file from the copies that the guard has kept.

    Without a path, the copies are listed. The content that a copy replaces is kept too.
    """
    store = Copies(load_policy(policy_here(policy)).copies)
    copies = [copy for copy in store.listed() if copy.id.startswith(id or "")]
    if wanted := path and path.expanduser().resolve():
        copies = [copy for copy in copies if Path(copy.path).resolve().is_relative_to(wanted)]
    if only_list or not (path or id):
        _show(copies, as_json)
        return
    if not copies:
        raise CopyError(f"No copy of {printable(str(path or id))} is kept. `guardrail restore` lists those that are.")
    if id and len(copies) > 1:
        raise CopyError(f"{len(copies)} copies have an id that starts with {printable(id)}. Give more of it.")
    if not (chosen := _latest(copies, only_missing=not id and Path(copies[0].path).resolve() != wanted)):
        raise CopyError(f"Nothing to put back: {printable(str(path or id))} is as it was kept, or lacks no file.")
    for copy in chosen:
        if os.path.isfile(copy.path) and holds_secrets(copy.path):
            raise CopyError(f"{printable(copy.path)} now holds credentials, of which no copy is kept. Move it first.")
        store.restore(copy)
        if as_json:
            print_json(asdict(copy))
        else:
            print(f"Restored {printable(copy.path)} as it was on {_moment(copy)}.")


def _latest(copies: list[Copy], *, only_missing: bool) -> list[Copy]:
    """For each file, the latest copy that differs from what is there now."""
    latest: dict[str, Copy] = {}
    for copy in reversed(copies):
        if copy.path not in latest and not (os.path.lexists(copy.path) if only_missing else holds(copy)):
            latest[copy.path] = copy
    return list(latest.values())


def _show(copies: list[Copy], as_json: bool) -> None:
    if as_json:
        for copy in copies:
            print_json(asdict(copy))
    elif copies:
        print_table(("id", "kept", "bytes", "file"), ((c.id[:8], _moment(c), f"{c.size:,}", c.path) for c in copies))
    else:
        print("No copies are kept.")


def _moment(copy: Copy) -> str:
    return f"{datetime.fromtimestamp(copy.time):%Y-%m-%d %H:%M:%S}"
