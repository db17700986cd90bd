"""`guardrail init` and `guardrail test`."""

from pathlib import Path
from string import Template
from typing import Annotated

import typer

from guardrail._util.text import brief
from guardrail.calls.facts import Facts
from guardrail.cli.common import (
    JsonOption,
    ModelOption,
    PolicyOption,
    ToolsOption,
    local_guard,
    print_json,
    print_table,
)
from guardrail.errors import PolicyError
from guardrail.learning.drafting import draft_rules
from guardrail.learning.files import read_tools
from guardrail.policy.load import LOCAL_FILE, SHIPPED, shipped_file
from guardrail.steps import RiskStep, parse_step

FileArgument = Annotated[str | None, typer.Argument(metavar="[FILE]", help="The same as --policy.")]


def init(
    file: FileArgument = None, policy: PolicyOption = None, model: ModelOption = None, tools: ToolsOption = None
) -> None:
    """Write a commented policy, and its schema for editors. With --tools, draft a rule for each tool."""
    target = Path(file or policy or LOCAL_FILE)
    if str(target) in SHIPPED:
        raise PolicyError(f"`{target}` names a shipped policy. Give `init` the file to write, such as {LOCAL_FILE}.")
    drafted = draft_rules(local_guard("default", model), read_tools(tools)) if tools else []
    heading = ["", "# Drafted from the model's reading of each tool. Check every one."] if drafted else []
    template = Template(shipped_file("template.txt").read_text(encoding="utf-8"))
    text = template.safe_substitute(drafted_rules="".join(f"    {line}".rstrip() + "\n" for line in heading + drafted))
    try:
        with target.open("x", encoding="utf-8") as output:
            output.write(text)
        target.with_name("guardrail.schema.json").write_bytes(shipped_file("schema.json").read_bytes())
    except OSError as error:
        raise PolicyError(f"Cannot write {error.filename}: {error.strerror}") from None
    print(f"Wrote {target}. Check it with `guardrail test {target}`.")


def test(
    file: FileArgument = None, policy: PolicyOption = None, model: ModelOption = None, as_json: JsonOption = False
) -> None:
    """Validate a policy and run its `tests:`. They are judged by their text, so they pass or fail alike everywhere."""
    guard, results = local_guard(file or policy, model), []
    for case in guard.policy.tests:
        step = parse_step(case.step)
        verdict = guard.rehearse(step, Facts.of_text(step) if isinstance(step, RiskStep) else None)
        results.append(
            {"step": brief(case.step), "expect": case.expect, "action": verdict.action, "reason": verdict.reason}
        )
    failures = [result for result in results if result["action"] != result["expect"]]
    if as_json:
        print_json({"policy": str(guard.policy_file), "failed": len(failures), "tests": results})
    else:
        if failures:
            print_table(("failed", "expected", "got", "because"), (failure.values() for failure in failures))
        print(f"{guard.policy_file} is valid. {len(results) - len(failures)} of {len(results)} tests passed.")
    raise typer.Exit(1 if failures else 0)
