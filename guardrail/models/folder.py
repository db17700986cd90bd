"""A folder of trained models: `risk/`, `prose/` and the tokenizer that they share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from guardrail.calibration import Calibrations
from guardrail.models import DecisionModel
from guardrail.models.slot import SlotModel

SHIPPED = Path(__file__).parent.parent / "weights"


@dataclass(frozen=True)
class CalibratedModel:
    model: DecisionModel
    calibrations: Calibrations

    @classmethod
    def load(cls, folder: Path) -> "CalibratedModel":
        model = SlotModel(folder)
        return cls(model, Calibrations(folder, model.identity))


class ModelFolder:
    """Loads each model when it is first needed, and raises ModelError if it cannot."""

    def __init__(self, path: Path = SHIPPED) -> None:
        self.path = path

    @cached_property
    def risk(self) -> CalibratedModel:
        return CalibratedModel.load(self.path / "risk")

    @cached_property
    def prose(self) -> CalibratedModel:
        return CalibratedModel.load(self.path / "prose")
