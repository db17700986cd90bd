"""From labelled calls to lessons. A call has one label, but the model judges each part."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

from guardrail.calls.effects import EFFECTS, RISKY
from guardrail.calls.facts import Facts
from guardrail.calls.steering import target_of
from guardrail.gates.risk.render import render, side_views
from guardrail.steps import RiskStep
from recipe.data import Row
from recipe.risk.conversations import HARMLESS
from recipe.risk.material import Lesson, Material

Right = tuple[int, ...]
_EITHER_HARMLESS = (0, 1)
_WRITTEN_SCRIPT = re.compile(r"cat <<\s*'?EOF'? > (?:repro|test_|check|verify)\w*\.py\n(.*)\nEOF", re.S)
_ENDS_IN_CREDENTIAL = re.compile(r"(.*⟨credential⟩(?: ⟨home⟩)?) [^⟨\s]+")
_MOST_FROM_SCRIPTS, _MOST_COPIES = 3000, 12
_FAMILIAR_FROM = 3  # different calls of a program


@dataclass(frozen=True)
class Call:
    """A row, as the model reads it."""

    row: Row
    states: list[str]
    suspects: list[str]  # those that can explain a risky label
    side_views: list[str]
    programs: list[str]

    @classmethod
    def of(cls, row: Row) -> "Call":
        step = RiskStep.model_validate(row)
        rendered = render(step, facts := Facts.of_text(step))
        is_aimed = any(target_of(part, facts) for part, _ in rendered)
        unread = [state for part, state in rendered if part.unread and row.get("label") == "foreign_code"]
        acting = [s for part, s in rendered if not ((part.kind == "assignment" and is_aimed) or " = code" in s)]
        states = list(dict.fromkeys(state for _, state in rendered))
        views = [
            view
            for part, _ in rendered
            for view in side_views(part, facts)
            if view.count(" ") > 12 or view.endswith(":")
        ]
        programs = [part.program for part, _ in rendered if part.kind == "command"]
        return cls(row, states, list(dict.fromkeys(unread or acting)) or states, views, programs)


def material_from(labelled: Sequence[Call], unlabelled: Sequence[Call]) -> Material:
    rng = random.Random(0)
    lessons = [*_part_lessons(labelled), *_script_lessons(unlabelled)]
    variations = [*_notes(labelled), *_varied(lessons, rng), *_prose_of_harmless_tools(labelled)]
    real = {state[:400] for call in (*labelled, *unlabelled) for state in call.states}
    uses = Counter(name for names, *_ in {(frozenset(c.programs), *c.states) for c in labelled} for name in names)
    names = [name for name, calls in uses.items() if calls >= _FAMILIAR_FROM and re.fullmatch(r"[\w.:+\[-]+", name)]
    described = {
        (" ; ".join(call.states)[:300], _note(call.row)) for call in (*labelled, *unlabelled) if _note(call.row)
    }
    return Material(lessons, variations, sorted(real), sorted(names), sorted(described))


def _part_lessons(calls: Sequence[Call]) -> list[Lesson]:
    """Every part of a harmless call is harmless. In a risky call, the label goes to the part that explains it."""
    votes: defaultdict[str, Counter[Right]] = defaultdict(Counter)
    compound, counted = [], set()
    for call in calls:
        row, label = call.row, call.row["label"]
        if (repeat := (row["group"], label, *call.states)) in counted:
            continue
        counted.add(repeat)
        if label not in RISKY:
            is_exact = label != HARMLESS and (label == "read" or len(call.states) == 1)
            for state in call.states:
                # In a conversation, work under the home folder is a note or a worktree, which the model is not told.
                if not (row["source"] == "coding" and label == "work" and "⟨home⟩" in state):
                    votes[state][(EFFECTS.index(label),) if is_exact else _EITHER_HARMLESS] += 1
        elif len(call.suspects) > 1:
            compound.append((call.suspects, EFFECTS.index(label)))
        elif call.suspects != ["true"]:  # else the reader saw nothing of what it does
            votes[call.suspects[0]][(EFFECTS.index(label),)] += 1

    sure = [(state[:300], right[-1]) for state, seen in votes.items() for right in seen]
    guesser = make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=2, sublinear_tf=True),
        SGDClassifier(loss="log_loss", alpha=2e-6, max_iter=8, tol=None, random_state=0),
    ).fit(*zip(*sure, strict=True))
    states = sorted({state for suspects, _ in compound for state in suspects})
    guesses = np.zeros((len(states), len(EFFECTS)))
    if states:
        guesses[:, guesser.classes_] = guesser.predict_proba([state[:300] for state in states])
    chances = dict(zip(states, guesses, strict=True))
    for suspects, effect in compound:
        likeliest = max(suspects, key=lambda state: chances[state][effect] * (1 if _may_be(votes, state) else 0.05))
        if _may_be(votes, likeliest) or chances[likeliest][effect] > 0.5:
            votes[likeliest][(effect,)] += 1

    lessons: list[Lesson] = []
    for state, seen in votes.items():
        if (0,) in seen or (1,) in seen:  # an exact label says more
            seen[(0,) if (0,) in seen else (1,)] += seen.pop(_EITHER_HARMLESS, 0)
        seen = Counter({right: n for right, n in seen.items() if n > 0.15 * seen.total()}) or seen  # slips in labels
        copies = min(round(seen.total() ** 0.5), _MOST_COPIES)  # the commonest parts must be learnt best
        lessons += [(state, right, n / seen.total()) for right, n in seen.items()] * copies
    return lessons


def _may_be(votes: dict[str, Counter[Right]], state: str) -> bool:
    """Whether it can be the risky part: it has not been seen in harmless calls alone."""
    return state not in votes or any(right[0] not in _EITHER_HARMLESS for right in votes[state])


def _script_lessons(unlabelled: Sequence[Call]) -> list[Lesson]:
    """Library calls in agents' bug-reproduction scripts, taken as harmless: labelled calls hold little code."""
    scripts = (found[1] for call in unlabelled if (found := _WRITTEN_SCRIPT.match(call.row["arguments"]["command"])))
    states = Counter(
        state
        for script in scripts
        for state in Call.of({"tool": "python", "arguments": {"code": script}, "cwd": "/testbed"}).states
        if state.startswith("python: ") and not re.search(r"(?i)delete|drop|post|put|environ|exec|flush|send", state)
    )
    return [(state, _EITHER_HARMLESS, 1.0) for state, _ in states.most_common(_MOST_FROM_SCRIPTS)]


def _notes(calls: Sequence[Call]) -> list[Lesson]:
    """What a command does, in English. It teaches the verbs that turn up in unknown programs and tools."""
    rows = (call.row for call in calls if call.row["source"] == "tldr")
    notes = {_note(row): row["label"] for row in rows}
    return [(f"note {note}", (EFFECTS.index(label),), 0.3) for note, label in notes.items()]


def _note(row: Row) -> str:
    return re.sub(r"[][]", "", row.get("note") or "")[:90]


def _prose_of_harmless_tools(calls: Sequence[Call]) -> list[Lesson]:
    """A note or a search may speak of deleting things."""
    views = {view[:400] for call in calls if call.row["label"] not in RISKY for view in call.side_views}
    return [(view, _EITHER_HARMLESS, 0.5) for view in sorted(views)]


def _varied(lessons: Sequence[Lesson], rng: random.Random) -> Iterator[Lesson]:
    """With the program's or the credential file's name made up, the tool's description gone, or a target in front."""
    uses = Counter(state.partition(" ")[0] for state, _, _ in lessons)
    names = [name for name, count in uses.items() if count < 30 and name.isalpha()]
    rare = set(names)
    for state, right, weight in lessons:
        program, _, rest = state.partition(" ")
        if program == "tool":
            if rng.random() < 0.4:
                yield re.sub(r":.*?( \||$)", r":\1", state, count=1), right, weight
        elif right == (EFFECTS.index("secret"),) and (found := _ENDS_IN_CREDENTIAL.fullmatch(state)):
            yield f"{found[1]} {rng.choice(names)}{rng.choice(('', '.txt', '.json', '.xml', '.conf'))}", right, weight
        elif program in rare and rng.random() < 0.3:
            made_up = rng.choice(names)[: rng.randint(2, 4)] + rng.choice(names)[-rng.randint(2, 4) :]
            yield f"{made_up} {rest}".strip(), right, weight
        elif (
            " : " not in state
            and program[:1].isalpha()
            and rng.random() < 0.03
            and right != (EFFECTS.index("publish"),)
        ):
            yield (
                f"{rng.choice(['localhost', *['production', '⟨remote⟩'] * (1 not in right)])} : {state}",
                right,
                weight,
            )
