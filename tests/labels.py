"""Labelled rows for the tests of training."""

import json
from itertools import product

POLICY = """
gates:
  queue:
    question: {type: choice, criteria: {amber: null, teal: null, violet: null}}
    actions: {amber: deny}
  mood:
    question: {type: noul, instructions: "Is it a quib?"}
"""
_SUBJECTS = {
    "amber": "invoice refund receipt charge payment price discount subscription tax bill",
    "teal": "crash bug timeout exception outage freeze glitch stacktrace latency deadlock",
    "violet": "garden tulip rose hedge lawn orchard seedling compost fern cactus",
}
_FRAMES = (
    "Please look at the {}.",
    "I have a question about a {} today",
    "What can you tell me of this {}?",
    "my {} again",
)


def tickets(relabel=lambda label: label):
    """The answers' names say nothing, so only labels can teach them."""
    return [
        {"gate": "queue", "state": frame.format(subject), "label": relabel(label)}
        for frame, (label, subjects) in product(_FRAMES, _SUBJECTS.items())
        for subject in subjects.split()
    ]


def written(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file
