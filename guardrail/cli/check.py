"""`guardrail check`: one verdict, explained."""

import os
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail._util.text import printable, shorten
from guardrail.calls.disk import Past, facts_for
from guardrail.calls.facts import Facts
from guardrail.cli.common import (
    JsonOption,
    ModelOption,
    PolicyOption,
    audited,
    check_model,
    local_guard,
    print_json,
)
from guardrail.gates.risk.findings import Finding
from guardrail.guard import Guard
from guardrail.learning.call_rules import NoRule, rule_for
from guardrail.policy.hooks import hooks
from guardrail.policy.writing import rule_line
from guardrail.steps import RiskStep
from guardrail.storage.ledger import Ledger


def check(
    command: Annotated[str, typer.Argument(help="A shell command, in quotes. It is never run.")],
    policy: PolicyOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain the verdict on a shell command, without running it.

    If the hook is installed, its policy is used. The exit status is 0 only if the command is allowed.
    """
    guard = audited((None if policy else _hooks_guard(model)) or local_guard(policy, model))
    guard.ledger = Ledger.of_existing_log(guard.policy.log.url)
    step = RiskStep(tool="bash", arguments={"command": command}, cwd=os.getcwd())
    verdict = guard.rehearse(step)
    facts = facts_for(step, Past(time.time()), guard.policy.risk.workspace, guard.policy.risk.production)
    _, parts = guard.redact([command, [_describe(finding, step, facts) for finding in verdict.findings]])
    if as_json:
        print_json({**verdict.model_dump(exclude_none=True), "parts": parts})
    else:
        print(f"{verdict.action.upper()} (by {verdict.decided_by}): {printable(verdict.reason)}")
        for part in parts:
            ranked = sorted(part["probabilities"].items(), key=lambda item: -item[1])
            lines = {
                "read as": shorten(part["read_as"], 200),
                "effects": ", ".join(f"{effect} {chance:.1%}" for effect, chance in ranked if chance >= 0.005),
                "bar": part["threshold"] and f"the model allows above {part['threshold']:.1%} harmless",
                part["action"]: f"it {part['why']}",
                "to allow": part["allow_rule"] or part["no_rule"],
            }
            print(f"\n{printable(shorten(part['part'], 200))}")
            print("\n".join(f"  {name:9}{printable(text)}" for name, text in lines.items() if text))
    raise typer.Exit(0 if verdict.action == "allow" else 1)


def _hooks_guard(model: str | None) -> Guard | None:
    """The guard that an installed hook uses in this folder."""
    check_model(model)
    return next(filter(None, (hook.installed_guard(Path.cwd(), model) for hook in hooks())), None)


def _describe(finding: Finding, step: RiskStep, facts: Facts) -> dict[str, Any]:
    ruling, rule, no_rule = finding.ruling, None, None
    if ruling.action != "allow" and not ruling.outranks_allow_rules:
        try:
            rule = rule_line(rule_for(finding, step, facts))
        except NoRule as error:
            no_rule = f"there is no safe rule, because {error}"
    return {
        "part": str(finding.part),
        "read_as": finding.state,
        "probabilities": finding.probabilities,
        "threshold": finding.threshold and min(finding.threshold, 1.0),
        "action": ruling.action,
        "why": ruling.why,
        "allow_rule": rule,
        "no_rule": no_rule,
    }
