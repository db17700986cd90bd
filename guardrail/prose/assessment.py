"""The prose model's view of one step."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Assessment:
    answer: str  # the most probable
    probabilities: dict[str, float]
    confident: bool
    offered: tuple[str, ...] = ()  # route only: the smallest set within the bound, in the step's order
