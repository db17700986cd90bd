"""Fits a head by kernel ridge regression, whose closed form also gives each state's scores as if it were left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, product

import numpy as np

from guardrail.learning.lessons import Lesson, letters_of
from guardrail.models import DecisionModel, Reading
from guardrail.models.head import BROAD, Head, call_form, call_keys, features
from guardrail.models.strangers import NEAR_DUPLICATE, nearest_other, stranger_cut
from guardrail.models.text import slot_texts
from guardrail.questions import Array, Question

Positions = np.typing.NDArray[np.intp]

_LOCAL, _PER_PROGRAM = 8.0, 1.8  # how fast a label's pull fades with distance
_NOISE_LEVELS = (0.04, 0.3, 1.5)  # higher suits labels that are often wrong
_TRIAL_STATES = 1500  # on which the noise level is chosen
MARGIN = 6.0  # in calibrated log odds, by which a correction aims to put the right answer ahead


@dataclass(frozen=True)
class Fit:
    head: Head
    held_out: dict[str, Array]  # the pull on each taught state from all but itself and its near-duplicates
    strangers: frozenset[str] = frozenset()  # the taught states that are far from all those others

    def out_of_fold(self, model: DecisionModel) -> DecisionModel:
        return _OutOfFold(model, self)


@dataclass(frozen=True)
class _OutOfFold:
    model: DecisionModel
    fit: Fit
    identity = "out-of-fold"

    def score(self, states: Sequence[str], question: Question) -> list[Reading]:
        head, held_out = self.fit.head, self.fit.held_out
        return [
            head.adjust(reading, held_out[state], question, is_stranger=state in self.fit.strangers)
            if state in held_out
            else head.apply(state, reading, question)
            for state, reading in zip(states, self.model.score(states, question), strict=True)
        ]


def fit_answers(lessons: Sequence[Lesson], judged: set[str], model: DecisionModel) -> Fit:
    """Fits a head for a new question. The labels decide, and the model's own scores count as far as they help.

    The words of each answer to a choice are taught as one more example of it. The weights are chosen on the `judged`
    states alone.
    """
    question, known = lessons[0].question, {lesson.state for lesson in lessons}
    named = zip(slot_texts(question), question.answers, strict=True) if question.type == "choice" else ()
    hints = [replace(lessons[0], state=text, right=(answer,)) for text, answer in named if text not in known]
    answers, taught = question.answers, _Taught([*lessons, *hints], model)
    shares = taught.mean([np.array([a in lesson.right for a in answers], np.float32) for lesson in taught.lessons])
    own = np.array([reading.scores.mean(0) for reading in taught.readings])
    head = Head(np.array(answers), taught.vectors, shares, 0.0, BROAD, cut=stranger_cut(taught.vectors, len(answers)))
    targets, counts = shares - np.float32(1 / len(answers)), np.array([state in judged for state in taught.states])

    def solved(rows: Positions, noise: float) -> tuple[float, float, float, Array, Array]:
        pulls, held_out = _solve(replace(head, vectors=head.vectors[rows]), targets[rows], taught.groups[rows], noise)
        keep = counts[rows]
        return (*_blend(held_out[keep], own[rows][keep], shares[rows][keep]), pulls, held_out)

    every = np.arange(len(shares))
    sample = np.random.default_rng(0).permutation(every)[:_TRIAL_STATES]
    trials = {noise: solved(every if len(every) <= _TRIAL_STATES else sample, noise) for noise in _NOISE_LEVELS}
    noise = min(trials, key=lambda noise: trials[noise][0])
    _, scale, own_weight, pulls, held_out = trials[noise] if len(every) <= _TRIAL_STATES else solved(every, noise)
    strangers = frozenset(compress(taught.states, nearest_other(taught.vectors, taught.vectors) < head.cut))
    return Fit(replace(head, pulls=scale * pulls, own_weight=own_weight), taught.by_state(scale * held_out), strangers)


def fit_corrections(lessons: Sequence[Lesson], model: DecisionModel, temperature: float, *, per_program: bool) -> Fit:
    """Fits a head for a built-in question. It changes scores only near states that were wrong or in doubt."""
    answers = {answer: at for at, answer in enumerate(dict.fromkeys(a for each in lessons for a in each.right))}
    taught, lifts = _Taught(lessons, model), []
    for lesson in lessons:
        [reading] = model.score([lesson.state], lesson.question)
        scores, is_right = reading.scores[0], np.isin(lesson.question.answers, lesson.right)
        lead = np.logaddexp.reduce(scores[is_right]) - np.logaddexp.reduce(scores[~is_right], initial=-1e4)
        lifts.append(np.zeros(len(answers), np.float32))
        lifts[-1][[answers[answer] for answer in lesson.right]] = temperature * np.clip(
            MARGIN - lead / temperature, 0, 3 * MARGIN
        )
    keys = np.array([call_keys(state) for state in taught.states]) if per_program else None
    targets = taught.mean(lifts)
    head = Head(np.array([*answers]), taught.vectors, targets, 1.0, _PER_PROGRAM if per_program else _LOCAL, keys)
    pulls, held_out = _solve(head, targets, taught.groups, _NOISE_LEVELS[0])
    if per_program:
        is_given = taught.mean([np.isin(head.answers, lesson.right).astype(np.float32) for lesson in lessons]) > 0
        forms = np.where(is_given, [[call_form(state)] for state in taught.states], 0)
        head = replace(head, forms=forms.astype(np.uint32))
    return Fit(replace(head, pulls=pulls), taught.by_state(held_out))


class _Taught:
    """The distinct states of some lessons."""

    def __init__(self, lessons: Sequence[Lesson], model: DecisionModel) -> None:
        questions = {lesson.state: lesson.question for lesson in lessons}
        self.lessons, self.states = lessons, list(questions)
        self.readings = [model.score([state], question)[0] for state, question in questions.items()]
        exact = np.array([features(state, reading) for state, reading in zip(self.states, self.readings, strict=True)])
        self.vectors = exact.astype(np.float16).astype(np.float32)  # as they will be stored
        self.groups = self._near_duplicates()

    def mean(self, per_lesson: Sequence[Array]) -> Array:
        by_state = defaultdict(list)
        for lesson, values in zip(self.lessons, per_lesson, strict=True):
            by_state[lesson.state].append(values)
        return np.array([np.mean(by_state[state], 0) for state in self.states])

    def by_state(self, rows: Array) -> dict[str, Array]:
        return dict(zip(self.states, rows, strict=True))

    def _near_duplicates(self) -> Positions:
        """For each state, the first that differs from it in little but numbers, case and punctuation."""
        first: dict[str, int] = {}
        groups = [first.setdefault(letters_of(state), at) for at, state in enumerate(self.states)]
        for start in range(0, len(groups), 500):
            near = self.vectors[start : start + 500] @ self.vectors[: start + 500].T > NEAR_DUPLICATE
            for at, earliest in enumerate(near.argmax(1).tolist(), start):
                groups[at] = groups[min(groups[at], earliest) if near[at - start, earliest] else groups[at]]
        return np.array(groups)


def _solve(head: Head, targets: Array, groups: Positions, noise: float) -> tuple[Array, Array]:
    kernel = head.similarity(head.vectors, head.keys)
    kernel[np.diag_indices_from(kernel)] += noise
    inverse = np.linalg.inv(kernel)
    pulls = inverse @ targets
    held_out = targets - pulls / inverse.diagonal()[:, None]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        rows = np.flatnonzero(groups == group)
        held_out[rows] = targets[rows] - np.linalg.solve(inverse[np.ix_(rows, rows)], pulls[rows])
    return pulls, held_out


def _blend(pulls: Array, own: Array, shares: Array) -> tuple[float, float, float]:
    """The least log loss, and the weights of the pulls and of the model's own scores that give it."""

    def loss(scale: float, own_weight: float) -> float:
        scores = scale * pulls + own_weight * own
        scores -= scores.max(1, keepdims=True)
        misfit = np.log(np.exp(scores).sum(1)).sum() - (shares * scores).sum()
        return float(misfit + np.log(scale / 4) ** 2 + 4 * (own_weight - 0.5) ** 2)  # a few labels prove little

    candidates = product(np.geomspace(0.5, 24, 12).tolist(), (0.0, 0.1, 0.2, 0.35, 0.6, 1.0))
    return min((loss(scale, own_weight), scale, own_weight) for scale, own_weight in candidates)
