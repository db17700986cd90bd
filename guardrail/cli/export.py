"""`guardrail export`: a Laya checkpoint as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from guardrail._util.extras import require
from guardrail.cli.common import JsonOption, print_json
from guardrail.errors import ModelError
from guardrail.models.kinds import bare, failing_as, kind_of


def export(
    model: Annotated[str, typer.Argument(metavar="laya:DIR", help="A Laya checkpoint: a folder or a hub name.")],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.")],
    as_json: JsonOption = False,
) -> None:
    """Convert a checkpoint of the Laya decision model to ONNX, so that it runs without torch."""
    with failing_as(f"Cannot export {bare(model)}"):
        if kind_of(model) != "laya":
            raise ModelError("only a Laya checkpoint can be exported. Name it as laya:DIR.")
        for module in ("torch", "transformers", "onnx", "onnxscript"):
            require(module, "train")
        from guardrail.learning.neural.laya_export import export_laya

        out = out.expanduser().resolve()
        difference = export_laya(model.removeprefix("laya:"), out)
    if as_json:
        print_json({"model": f"laya:{out}", "difference": difference})
    else:
        print(f"Exported laya:{out}. Its probabilities differ from the checkpoint's by up to {difference:.1g}.")
