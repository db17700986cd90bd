"""`guardrail demo`."""

from typing import Annotated

import typer

from guardrail.cli.common import ModelOption, PolicyOption


def demo(
    judge: Annotated[str | None, typer.Option(metavar="PROVIDER:MODEL", help="A real chat model as the judge.")] = None,
    policy: PolicyOption = None,
    model: ModelOption = None,
) -> None:
    """Run a guarded agent in a scratch folder."""
    from guardrail.adapters.langchain.demo import run_demo  # LangChain is an extra, and slow to import

    run_demo(judge, policy or "default", model)
