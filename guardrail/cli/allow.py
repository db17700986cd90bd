"""`guardrail allow`: turning an ask into a rule in the user's own policy."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Annotated, NamedTuple

import typer

from guardrail._util.files import replace_file
from guardrail._util.home import USER_POLICY, guardrail_home
from guardrail._util.text import brief, printable, shorten
from guardrail.calls.facts import Facts
from guardrail.cli.common import ModelOption, NoLog, PolicyOption, check_model, hooks, open_log
from guardrail.errors import GuardrailError, PolicyError
from guardrail.guard import Guard
from guardrail.learning.call_rules import NoRule, is_grave, rule_for
from guardrail.learning.labelled import recorded_facts
from guardrail.policy.load import LOCAL_FILE, SHIPPED, Layer, find_policy, load_layers, load_policy, shipped_file
from guardrail.policy.rules import applies
from guardrail.policy.schema import Rule
from guardrail.policy.writing import rule_line, with_rule
from guardrail.steps import RiskStep, parse_step
from guardrail.storage.log import Row
from guardrail.storage.tables import decisions
from guardrail.verdict import Verdict

_NEW_POLICY = b"version: 1\n"


class _Ask(NamedTuple):
    """A logged call, and what else is needed to decide it again."""

    step: RiskStep
    facts: Facts
    hook: ModuleType | None  # if a coding agent made it
    model: str | None

    def under(self, own: Layer) -> Verdict:
        project, cwd = Path(self.facts.project or self.facts.cwd), Path(self.facts.cwd)
        policy = self.hook.with_checkouts(own, project, cwd) if self.hook else load_layers([own])
        return Guard(policy, model=self.model, log=False, protect=[own.file]).rehearse(self.step, self.facts)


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
    step = parse_step(row)
    facts = recorded_facts(step, row)
    assert isinstance(step, RiskStep) and facts is not None
    known = ((each, each.own_policy(step.agent, Path(facts.project or facts.cwd))) for each in hooks())
    hook, hooks_policy = next((pair for pair in known if pair[1]), (None, None))
    file = _own_policy(policy or hooks_policy)
    own = Layer.read(file) if os.path.lexists(file) else Layer(file, _NEW_POLICY)
    ask = _Ask(step, facts, hook, model)
    print(f"The call: {printable(brief(row))}\nIn: {printable(facts.cwd)}")
    if (verdict := ask.under(own)).action == "allow":
        print(f"{file} already allows this call, so nothing is written.")
        print(f"When it was made: {printable(row['verdict']['reason'])}")
        return
    rules, changed = _rules_for(ask, verdict, local=hook is not None), own
    for rule in rules:
        changed = with_rule(changed, rule)
    if (after := ask.under(changed)).action != "allow":
        raise GuardrailError(f"No rule is written, because the call would still be stopped: {printable(after.reason)}")
    print(f"\nTo be added to {file}:", *(f"  {rule_line(rule)}" for rule in rules), "", sep="\n")
    if any(is_grave(finding) for finding in verdict.findings if finding.ruling.action != "allow"):
        print("The call may do lasting harm, so it is allowed word for word only.")
    _confirm(yes)
    _save(own, changed)
    print("Written. A hook follows it at once, and a guard that was started with this file within two seconds.")


def _find(row_id: str | None, policy: str | None) -> Row:
    """In the log of the policy in use, or in the hook's, where that is another."""
    files = [find_policy(policy), *([user] if not policy and (user := guardrail_home() / USER_POLICY).exists() else [])]
    was_asked = (decisions.c.local_action == "ask") & ~(
        (decisions.c.action == "allow") & (decisions.c.decided_by == "judge")
    )
    wanted = decisions.c.id.startswith(row_id, autoescape=True) if row_id else was_asked
    rows: list[Row] = []
    for each in {each.log.url: each for each in map(load_policy, files)}.values():
        with suppress(NoLog):
            rows += open_log(each).rows(wanted, gate="risk", last=2)
    if not rows:
        problem = f"No logged call has the id {row_id!r}" if row_id else "No call has been asked about"
        raise GuardrailError(f"{problem}. `guardrail log` lists the calls.")
    if row_id and len(rows) > 1:
        raise GuardrailError(f"Several ids start with {row_id!r}. Give more of it.")
    return max(reversed(rows), key=lambda row: row["verdict"]["time"])


def _own_policy(given: str | None) -> Path:
    """The file that decides the agent's calls. In place of the shipped default, the one that would be found first."""
    given = given or os.environ.get("GUARDRAIL_POLICY")
    if not given:
        return Path(LOCAL_FILE).absolute()
    file = find_policy(given)
    if file.resolve() in [shipped_file(f"{name}.yaml").resolve() for name in SHIPPED]:
        raise PolicyError(f"`{given}` is a shipped policy, which is never changed. Use a copy of {file} instead.")
    return file


def _rules_for(ask: _Ask, verdict: Verdict, local: bool) -> list[Rule]:
    """One for each stopped part. Assignments come last, since a command's rule may cover its own."""
    if verdict.action == "deny":
        raise GuardrailError(f"The policy denies this call, and only you can change that: {printable(verdict.reason)}")
    rules: list[Rule] = []
    for finding in sorted(verdict.findings, key=lambda finding: finding.part.kind == "assignment"):
        if finding.ruling.action == "allow":
            continue
        try:
            rule = rule_for(finding, ask.step, ask.facts, general=True, local=local)
        except NoRule as error:
            part = shorten(str(finding.part), 100)
            raise GuardrailError(printable(f"There is no safe rule for `{part}`, because {error}")) from None
        if not any(applies(earlier, ask.step, finding.part, ask.facts) for earlier in rules):
            rules.append(rule)
    return rules


def _confirm(yes: bool) -> None:
    if not yes and not typer.confirm("Write it?"):
        print("Nothing was written.", file=sys.stderr)
        raise typer.Exit(1)


def _save(old: Layer, new: Layer) -> None:
    if os.path.lexists(old.file) and Layer.read(old.file) != old:
        raise PolicyError(f"{old.file} has changed meanwhile, so nothing is written. Try again.")
    replace_file(new.file, new.content)
