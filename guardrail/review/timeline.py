"""The log's decisions, counted by kind and period."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from guardrail.storage.traffic import Kind, Traffic

_MOST_PERIODS = 31
_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Timeline:
    starts: list[datetime]  # in local time
    length: timedelta
    counts: dict[Kind, list[int]]

    @classmethod
    def of(cls, traffic: Traffic) -> Self:
        """Hours in a log of one day; otherwise whole days, as few to a period as will fit."""
        if not (span := traffic.span(traffic.kinds)):
            return cls([], _HOUR, {})
        first, last, length = span[0].replace(minute=0, second=0, microsecond=0), span[1], _HOUR
        if last - first >= _MOST_PERIODS * length:
            first = first.replace(hour=0)
            length = timedelta(days=(last - first).days // _MOST_PERIODS + 1)
        starts = [first + at * length for at in range(max((last - first) // length, 0) + 1)]
        return cls(starts, length, traffic.count(traffic.kinds, starts[1:]))

    def series(self, test: Callable[[Kind], object]) -> list[int]:
        """For each period, the decisions of the kinds that pass."""
        rows = [counts for kind, counts in self.counts.items() if test(kind)]
        return [sum(counts[at] for counts in rows) for at in range(len(self.starts))]
