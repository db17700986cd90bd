"""Learning from a user's labels and calls: labelled files, evaluation, replay, drafted rules and training."""

from collections.abc import Callable

Report = Callable[[str], None]  # shows a line of progress
