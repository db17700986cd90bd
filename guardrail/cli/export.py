"""`guardrail export`: a Laya checkpoint as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli.common import JsonOption, print_json
from guardrail.errors import ModelError
from guardrail.models.kinds import Kind, bare, failing_as


def export(
    model: Annotated[str, typer.Argument(metavar="laya:DIR", help="A Laya checkpoint: a folder or a hub name.")],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.")],
    json: JsonOption = False,
) -> None:
    """Export a Laya checkpoint to float32 ONNX, so that it runs without torch."""
    with failing_as(f"Cannot export {bare(model)}"):
        name, _, source = model.partition(":")
        if not ((kind := Kind.of(model)) and kind.export):
            raise ModelError("only a Laya checkpoint can be exported. Name it as laya:DIR.")
        out = out.expanduser().resolve()
        difference = kind.export(source, out)
    if json:
        print_json({"model": f"{name}:{out}", "difference": difference})
    else:
        print(f"Exported {name}:{out}. Its probabilities differ from the checkpoint's by up to {difference:.1g}.")
