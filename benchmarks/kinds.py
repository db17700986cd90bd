"""Trains and compares every local kind of model on the same rows, through the command line."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import Any

from recipe.data import Row, read_rows

READOUT = "readout:HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "encoder:sentence-transformers/all-mpnet-base-v2"
TRAINED = {  # by name: the model to start from, and further options of `guardrail train`
    "shipped + head": ("shipped",),
    "encoder + head": (ENCODER,),
    "readout + head": (READOUT,),
    "lora": (READOUT, "--full"),
}
_LABELS, _TESTED, _INTENTS = 200, 100, 10


def tasks(data: Path) -> dict[str, tuple[dict[str, Any], list[Row], list[Row]]]:
    """Each one's policy, rows to train on and rows to test on."""
    random, folder = Random(0), data / "questions"
    tickets = [row for row in read_rows(folder / "test-tickets.jsonl.gz") if row["label"] != "other"]
    teams = json.loads((folder / "test-tickets.labels.json").read_bytes())
    del teams["other"]
    stream, test = (read_rows(folder / f"{part}-banking77.jsonl.gz") for part in ("stream", "test"))
    intents = sorted(random.sample(sorted({row["label"] for row in stream}), _INTENTS))

    def policy(instructions: str, criteria: dict[str, Any]) -> dict[str, Any]:
        return {"gates": {"own": {"question": {"type": "choice", "instructions": instructions, "criteria": criteria}}}}

    def some(rows: list[Row], count: int, **wanted: Any) -> list[Row]:
        return random.sample([row for row in rows if all(row[k] in v for k, v in wanted.items())], count)

    commands = read_rows(data / "risk/train.jsonl.gz")
    suites = {row["source"] for row in commands if row["source"].startswith("guard_")}
    return {
        "tickets": (policy(tickets[0]["instructions"], teams), [], tickets),
        "banking": (
            policy("What does the customer ask about?", dict.fromkeys(intents)),
            some(stream, _LABELS, label=intents),
            some(test, _TESTED, label=intents),
        ),
        "risk": (
            {},
            some(commands, _LABELS, source=suites),
            some(read_rows(data / "risk/test-suites.jsonl.gz"), _TESTED),
        ),
    }


def guardrail(*arguments: object) -> str:
    command = [sys.executable, "-m", "guardrail", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kinds", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs/kinds"), help="models trained here are reused")
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    os.environ["GUARDRAIL_HOME"] = str(options.runs / "home")
    for task, (policy, taught, tested) in tasks(options.data).items():
        (folder := options.runs / task).mkdir(parents=True, exist_ok=True)
        (folder / "policy.yaml").write_text(json.dumps(policy))
        for name, rows in (("train", taught), ("test", tested)):
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        models = {"shipped": "shipped", "encoder": ENCODER, "readout": READOUT}
        using = ("--policy", folder / "policy.yaml")
        for name, start in TRAINED.items() if taught else ():
            models[name] = str(out := folder / name.replace(" ", ""))
            if not (out / "trained.json").exists():
                guardrail("train", folder / "train.jsonl", *using, "--out", out, "--model", *start)
        if options.train_only:
            continue
        chosen = [word for model in models.values() for word in ("--model", model)]
        for name, r in zip(
            models, json.loads(guardrail("eval", folder / "test.jsonl", *using, *chosen, "--json")), strict=True
        ):
            scores = " | ".join(f"{r[figure]:.2f}" for figure in ("log_loss", "brier_score", "calibration_error"))
            cost = f"{r['decided_locally']['share']:.0%} | {r['median_ms']:.1f} | {r['peak_mb']}"
            print(f"| {task} | {name} | {r['accuracy']['share']:.0%} | {scores} | {cost} |")


if __name__ == "__main__":
    main()
