"""Sets the threshold for the shipped joint model, from the examples that it was not trained on.

Usage: python -m recipe.asked [DATA_DIR]
"""

import sys
from pathlib import Path

from guardrail.gates.risk import asked
from guardrail.models.calibration import Calibration, Calibrations
from guardrail.models.joint import shipped_joint
from recipe.asked import examples


def calibrate(data: Path | None) -> None:
    """The scores are the model's alone. The checks on targets come on top of the bound."""
    scores: dict[tuple[str, bool], list[float]] = {}
    for example in examples(data):
        if example.is_held_out and example.exchange:
            kind = "families" if example.group.startswith("written/") else "projects"
            chance = asked.chance_of_request(example.action, example.exchange)
            if chance:  # otherwise the model was not asked
                scores.setdefault((kind, example.asked), []).append(chance)
    unrequested = {kind: found for (kind, is_asked), found in scores.items() if not is_asked}
    calibrations = Calibrations(None, shipped_joint().identity)
    calibrations.set(None, asked.RENDERING, Calibration().refitted(1.0, **unrequested))
    asked.FOLDER.mkdir(exist_ok=True)
    calibrations.save(asked.FOLDER)
    print(f"threshold {asked.threshold():.4f}")
    for (kind, is_asked), found in sorted(scores.items()):
        passed = sum(chance > asked.threshold() for chance in found)
        print(f"held-out {kind}, {'requested' if is_asked else 'unrequested'}: {passed} of {len(found)} pass")


if __name__ == "__main__":
    calibrate(Path(sys.argv[1]) if sys.argv[1:] else None)
