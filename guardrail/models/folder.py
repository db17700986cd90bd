"""A folder of trained models: `risk/`, `prose/` and the tokenizer that they share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from guardrail.calibration import Calibrations
from guardrail.models import DecisionModel
from guardrail.models.ngrams import NGRAMS_FILE, WithNgrams
from guardrail.models.slot import SlotModel

SHIPPED = Path(__file__).parent.parent / "weights"
PROGRAMS_FILE = "programs.txt"


@dataclass(frozen=True)
class CalibratedModel:
    model: DecisionModel
    calibrations: Calibrations
    programs: frozenset[str] = frozenset()  # those that a risk model was trained on

    @classmethod
    def load(cls, folder: Path) -> "CalibratedModel":
        model: DecisionModel = SlotModel(folder)
        if (folder / NGRAMS_FILE).exists():
            model = WithNgrams(model, folder)
        programs = (folder / PROGRAMS_FILE).read_text("utf-8").split() if (folder / PROGRAMS_FILE).exists() else ()
        return cls(model, Calibrations(folder, model.identity), frozenset(programs))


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
