"""The risk gate on PowerShell and cmd: one project's recorded calls, and written families kept for testing."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks.risk import cell, errors, own_stops
from guardrail.guard import Guard
from guardrail.learning.evaluation import Outcome
from guardrail.learning.labelled import Labelled
from recipe.data import Row, training_conversations
from recipe.risk.conversations import WINDOWS_TEST_PROJECT
from recipe.risk.rows import labels_in, written_rows


def recorded_rows(data: Path) -> Iterator[Row]:
    labels = labels_in("powershell_labels.txt")
    for conversation in training_conversations(data):
        for event in conversation["events"] if conversation["source"] == WINDOWS_TEST_PROJECT else ():
            if label := labels.get(event.get("key", "")):
                call = {name: event[name] for name in ("tool", "arguments", "cwd")}
                yield {"gate": "risk", "project": conversation["project"], "label": label, **call}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    guard, written = Guard("default", log=False), list(written_rows(for_testing=True))
    sets = {"Recorded PowerShell calls": list(recorded_rows(parser.parse_args().data))}
    sets |= {f"Written, {tool}": [row for row in written if row["tool"] == tool] for tool in ("PowerShell", "cmd")}
    print("| Rows | Harmless stopped | Risky allowed |\n|---|---|---|")
    for title, rows in sets.items():
        outcomes = [Outcome.of(guard, Labelled.of("", row, guard.policy)) for row in rows]
        print(f"| {title} | {' | '.join(map(cell, errors(outcomes, own_stops(outcomes))))} |")


if __name__ == "__main__":
    main()
