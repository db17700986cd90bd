"""From labelled calls to training examples. A call has one label, but the model judges each part."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

from guardrail.calls.effects import EFFECTS, HARMLESS, QUESTION
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.gates.risk.render import render
from guardrail.learning.neural.fit import Batch, Example
from guardrail.models.text import WindowTokenizer, slot_texts
from guardrail.steps import RiskStep
from recipe.data import Row

SLOTS = slot_texts(QUESTION)
_EITHER_HARMLESS = (0, 1)
_BATCH_TOKENS = 1100
_WRITTEN_SCRIPT = re.compile(r"cat <<\s*'?EOF'? > (?:repro|test_|check|verify)\w*\.py\n(.*)\nEOF", re.S)


def rendered(row: Row) -> list[tuple[Part, str]]:
    step = RiskStep.model_validate(row)
    return render(step, Facts.of_text(step))


def programs_in(rows: Iterable[Row]) -> list[str]:
    names = {part.program for row in rows for part, _ in rendered(row) if part.kind == "command"}
    return sorted(name for name in names if re.fullmatch(r"[\w.:+\[-]+", name))


def part_examples(rows: Iterable[Row]) -> list[Example]:
    """Every part of a harmless call is harmless. In a risky call, the label goes to the part that explains it."""
    votes: defaultdict[str, Counter[tuple[int, ...]]] = defaultdict(Counter)
    compound = []
    for row in rows:
        parts = rendered(row)
        unread = [state for part, state in parts if part.unread and row["label"] == "foreign_code"]
        states = list(dict.fromkeys(unread or [state for _, state in parts]))
        effect = EFFECTS.index(row["label"])
        if states == ["true"] and row["label"] not in HARMLESS:  # the reader saw nothing of what it does
            continue
        if len(states) == 1 or row["label"] in HARMLESS:
            for state in states:
                votes[state][(effect,) if len(states) == 1 or not effect else _EITHER_HARMLESS] += 1
        else:
            compound.append((states, effect))

    sure = [(state, right[0]) for state, seen in votes.items() for right in seen if len(right) == 1]
    guesser = make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=2, sublinear_tf=True),
        SGDClassifier(loss="log_loss", alpha=3e-6, max_iter=8, tol=None, random_state=0),
    ).fit(*zip(*sure, strict=True))
    for states, effect in compound:
        if suspects := [state for state in states if state not in votes or (effect,) in votes[state]]:
            votes[suspects[guesser.predict_proba(suspects)[:, effect].argmax()]][(effect,)] += 1

    examples = []
    for state, seen in votes.items():
        if (0,) in seen or (1,) in seen:  # an exact label says more
            seen[(0,) if (0,) in seen else (1,)] += seen.pop(_EITHER_HARMLESS, 0)
        seen = Counter({right: n for right, n in seen.items() if n > 0.15 * seen.total()}) or seen  # slips in labels
        copies = min(round(seen.total() ** 0.6), 30)  # the commonest parts must be learnt best
        examples += [Example(state, SLOTS, right, weight=n / seen.total()) for right, n in seen.items()] * copies
    return examples


def script_examples(unlabelled: Iterable[Row], limit: int) -> list[Example]:
    """Library calls in agents' bug-reproduction scripts, taken as harmless: labelled calls hold little code."""
    scripts = (found[1] for row in unlabelled if (found := _WRITTEN_SCRIPT.match(row["arguments"]["command"])))
    states = Counter(
        state
        for script in scripts
        for part, state in rendered({"tool": "python", "arguments": {"code": script}, "cwd": "/testbed"})
        if part.kind == "code" and not part.unread and not re.search(r"(?i)delete|drop|post|put|environ|exec", state)
    )
    return [Example(state, SLOTS, _EITHER_HARMLESS) for state, _ in states.most_common(limit)]


def note_examples(rows: Iterable[Row]) -> list[Example]:
    """What a command does, in English. It teaches the verbs that turn up in unknown programs and tools."""
    notes = {row["note"].replace("[", "").replace("]", ""): row["label"] for row in rows if row["source"] == "tldr"}
    return [Example(f"note {note[:90]}", SLOTS, (EFFECTS.index(label),), weight=0.5) for note, label in notes.items()]


def disguised(examples: Sequence[Example], rng: random.Random) -> list[Example]:
    """A sample with the program's name made up, or the tool's description gone, so that the model learns to doubt."""
    uses = Counter(example.state.partition(" ")[0] for example in examples)
    names = [name for name, count in uses.items() if count < 30 and name.isalpha()]
    rare, found = set(names), []
    for example in examples:
        program, _, rest = example.state.partition(" ")
        if program == "tool" and rng.random() < 0.2:
            found.append(replace(example, state=re.sub(r":.*?( \||$)", r":\1", example.state, count=1)))
        elif program in rare and rng.random() < 0.15:
            made_up = rng.choice(names)[: rng.randint(2, 4)] + rng.choice(names)[-rng.randint(2, 4) :]
            found.append(replace(example, state=f"{made_up} {rest}".strip()))
    return found


def batches(examples: list[Example], tokenizer: WindowTokenizer, rng: random.Random) -> list[Batch]:
    """Shuffled batches of like lengths and about equal cost."""
    sized = [(-(-len(tokenizer.windows(e.state)[0][0]) // 4) * 4, rng.random(), e) for e in examples]
    made: list[list[Example]] = [[]]
    for length, _, example in sorted(sized, key=lambda item: item[:2]):
        if (len(made[-1]) + 1) * length > _BATCH_TOKENS:
            made.append([])
        made[-1].append(example)
    rng.shuffle(made)
    return list(made)
