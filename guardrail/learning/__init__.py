"""Learning from a user's labels: fitting a head, calibrating it out of fold, and judging whether it is better."""

from collections.abc import Callable

Report = Callable[[str], None]  # shows a line of progress
