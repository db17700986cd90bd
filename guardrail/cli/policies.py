"""`guardrail init` and `guardrail test`."""

from pathlib import Path
from string import Template
from typing import Annotated

import typer

from guardrail._util.text import printable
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
from guardrail.learning.drafting import draft_rules, uncovered_tools
from guardrail.learning.files import read_tools
from guardrail.learning.policy_tests import load_models, run_test
from guardrail.policy.load import LOCAL_FILE, SHIPPED, shipped_file
from guardrail.policy.names import unknown_names

FileArgument = Annotated[str | None, typer.Argument(metavar="[FILE]", help="The same as --policy.")]


def init(
    file: FileArgument = None, policy: PolicyOption = None, model: ModelOption = None, tools: ToolsOption = None
) -> None:
    """Write a commented policy file, and its schema for editors.

    With --tools, it also drafts a rule for each of your agent's tools.
    """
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
    file: FileArgument = None,
    policy: PolicyOption = None,
    model: ModelOption = None,
    tools: ToolsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that a policy is valid, and run its tests.

    With --tools, its rules are also checked against your agent's tools. Tests are judged by their text alone, so they
    give the same result on every machine.
    """
    guard, listed = local_guard(file or policy, model), read_tools(tools) if tools else None
    load_models(guard)
    tested = [list(run_test(guard, each)) for each in guard.policy.tests]
    results = [result for each in tested for result in each]
    failures = [result for result in results if not result.passed]
    unknown = [] if listed is None else unknown_names(guard.policy.risk, listed)
    uncovered = [] if listed is None else uncovered_tools(guard, listed)
    failed = sum(not all(result.passed for result in each) for each in tested)
    if as_json:
        report = {"policy": str(guard.policy_file), "failed": failed, "tests": [each._asdict() for each in results]}
        print_json(report | ({} if listed is None else {"unknown": unknown, "uncovered": uncovered}))
    else:
        if failures:
            print_table(("failed", "expected", "got", "because"), failures)
        for problem in (*unknown, *(f"No rule covers `{name}`, which may be risky." for name in uncovered)):
            print(printable(problem))
        state = f"names {len(unknown)} unknown tools or arguments" if unknown else "is valid"
        print(f"{guard.policy_file} {state}. {len(tested) - failed} of {len(tested)} tests passed.")
    raise typer.Exit(1 if failures or unknown else 0)
