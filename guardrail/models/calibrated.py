"""A model with its calibration, and the folder that holds a slot model's."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from guardrail.models import DecisionModel, untuned
from guardrail.models.calibration import Calibrations
from guardrail.models.ngrams import WithNgrams
from guardrail.models.screen import Screen
from guardrail.models.slot import SlotModel

SHIPPED = Path(__file__).parent.parent / "weights"
PROGRAMS_FILE, WORDS_FILE = "programs.txt", "words.txt"


@dataclass(frozen=True, eq=False)
class CalibratedModel:
    model: DecisionModel
    calibrations: Calibrations
    programs: frozenset[str] = frozenset()  # those that a risk model was trained on
    slots: SlotModel | None = None  # the slot model within `model`, if there is one
    is_remote: bool = False
    joint_folder: Path | None = None  # of the joint model within `model`, if there is one
    words: frozenset[str] = frozenset()  # those in the calls that it was trained on
    screen: Screen | None = None  # the result gate's first stage

    @classmethod
    def load(cls, folder: Path, reusing: Iterable["CalibratedModel"] = ()) -> "CalibratedModel":
        """Loads the folder's model. If one in `reusing` has the same weights, they are shared."""
        slots = next((other.slots for other in reusing if other.slots and other.slots.is_in(folder)), None)
        slots = slots or SlotModel(folder)
        model: DecisionModel = WithNgrams(slots, folder)
        if (original := folder.with_name(untuned.FOLDER)) != folder and original.exists():
            model = untuned.KeepingStops(model, cls.load(original, reusing).model, original)
        programs, words = (_names_in(folder / name) for name in (PROGRAMS_FILE, WORDS_FILE))
        screen = Screen.in_folder(folder)
        return cls(model, Calibrations(folder, model.identity), programs, slots, words=words, screen=screen)

    @classmethod
    def uncalibrated(cls, model: DecisionModel, *, is_remote: bool) -> "CalibratedModel":
        return cls(model, Calibrations(None, model.identity), is_remote=is_remote)


def _names_in(file: Path) -> frozenset[str]:
    return frozenset(file.read_text("utf-8").split() if file.exists() else ())
