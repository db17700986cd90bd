"""`python -m benchmarks.speed DATA_DIR [PART...]` times every gate through every interface, with the log on."""

import argparse
import compileall
import os
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks.speed.timing import QUICK, fresh_home

_PARTS = "peers laya process gates frameworks hook serve project features large scaling review memory".split()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(_PARTS)}; else all")
    parser.add_argument("--quick", action="store_true", help="use small samples, only to see that the parts work")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if options.quick:
        os.environ[QUICK] = "1"
    for package in ("guardrail", "adapters"):  # as an installation does, or each process would compile them anew
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
    if len(options.parts) == 1:
        started = time.perf_counter()
        with fresh_home():
            import_module(f"benchmarks.speed.{options.parts[0]}").run(options.data.absolute())
        print(f"({options.parts[0]} took {time.perf_counter() - started:.0f} s)", flush=True)
        return
    print("| What | Calls | Median, ms | 95th percentile, ms |\n|---|---|---|---|", flush=True)
    command = [sys.executable, "-m", "benchmarks.speed", options.data]
    # Each part has a process of its own, so that its libraries and threads do not slow the next.
    if failed := [part for part in options.parts or _PARTS if subprocess.run([*command, part]).returncode]:
        raise SystemExit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
