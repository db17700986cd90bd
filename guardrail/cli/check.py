"""`guardrail check`: one verdict, explained."""

import json
import os
import shlex
from typing import Annotated, Any

import typer

from guardrail.cli.common import JsonOption, ModelOption, PolicyOption, local_guard, print_json
from guardrail.policy.rules import applies
from guardrail.policy.schema import Match, Rule
from guardrail.risk.facts import Facts
from guardrail.risk.findings import Finding
from guardrail.risk.parts import Part
from guardrail.steps import RiskStep
from guardrail.text import printable, shorten


def check(
    command: Annotated[str, typer.Argument(help="A shell command, in quotes. It is never run.")],
    policy: PolicyOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain the verdict on a shell command. Exits 0 only for allow."""
    guard = local_guard(policy, model)
    step = RiskStep(tool="bash", arguments={"command": command}, cwd=os.getcwd())
    verdict = guard.rehearse(step)
    parts = guard.redact({"command": command, "parts": [_describe(finding, step) for finding in verdict.findings]})[
        "parts"
    ]
    if as_json:
        print_json({**verdict.model_dump(exclude_none=True), "parts": parts})
    else:
        print(f"{verdict.action.upper()} (by {verdict.decided_by}): {printable(verdict.reason)}")
        for part in parts:
            ranked = sorted(part["probabilities"].items(), key=lambda item: -item[1])
            lines = {
                "read as": shorten(part["read_as"], 200),
                "effects": ", ".join(f"{effect} {chance:.1%}" for effect, chance in ranked if chance >= 0.005),
                part["action"]: f"it {part['why']}",
                "to allow": part["allow_rule"],
            }
            print(f"\n{printable(shorten(part['part'], 200))}")
            print("\n".join(f"  {name:9}{printable(text)}" for name, text in lines.items() if text))
    raise typer.Exit(0 if verdict.action == "allow" else 1)


def _describe(finding: Finding, step: RiskStep) -> dict[str, Any]:
    ruling = finding.ruling
    needs_rule = ruling.action != "allow" and not ruling.outranks_allow_rules
    return {
        "part": str(finding.part),
        "read_as": finding.state,
        "probabilities": finding.probabilities,
        "action": ruling.action,
        "why": ruling.why,
        "allow_rule": _allow_rule(finding.part, step) if needs_rule else None,
    }


def _allow_rule(part: Part, step: RiskStep) -> str | None:
    """The narrowest rule that would match. There is none for a part that is not known until it runs."""
    for words in (part.words, *reversed(part.scene.outer)):
        command = shlex.join(word.text for word in words)
        if applies(Rule(allow=Match.model_construct(command=command)), step, part, Facts.of_text(step)):
            return f"- allow: {{command: {json.dumps(command)}}}"
    return None
