"""`python -m benchmarks.speed DATA_DIR [PART...]` times every gate through every interface, with the log on."""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.speed.timing import fresh_home

_PARTS = ("peers", "gates", "project", "frameworks", "hook", "serve", "review", "scaling", "memory")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(_PARTS)}; else all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if len(options.parts) == 1:
        with fresh_home():
            import_module(f"benchmarks.speed.{options.parts[0]}").run(options.data.absolute())
        return
    print("| What | Calls | Median, ms | 95th percentile, ms |\n|---|---|---|---|", flush=True)
    for part in options.parts or _PARTS:  # apart, so that one's libraries and threads do not slow the next
        subprocess.run([sys.executable, "-m", "benchmarks.speed", options.data, part], check=True)


if __name__ == "__main__":
    main()
