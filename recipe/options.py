"""The arguments that every recipe takes."""

import argparse
from pathlib import Path

from guardrail.models.calibrated import SHIPPED
from recipe.bases import Base


def recipe_parser(name: str, description: str | None, base: Base) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m recipe.{name}", description=description)
    parser.add_argument("data", type=Path, nargs="?", help="the public data; without it, only our own examples count")
    parser.add_argument("--out", type=Path, default=SHIPPED, help=f"the model folder in which to write {name}/")
    parser.add_argument("--base", type=Base, default=base, help=f"a folder with a model to use in place of {base.name}")
    parser.add_argument("--sample", type=int, help="train on about this many examples, to try the recipe out")
    return parser
