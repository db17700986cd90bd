"""Examples for the user's own questions: many different ones, so that the model learns to read the answers."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random

from guardrail.models.text import name_in_words, slot_texts
from guardrail.questions import Question
from guardrail.training.fit import Batch, Example
from recipe.data import Row, read_rows
from recipe.prose import outcomes
from recipe.prose.corpus import is_held_out, of_like_length, some, written

_HELD_OUT = 0.2
_BATCH = 32
_TASK_ROWS, _TASK_CHARACTERS = 32, 400
_OTHER = ({"other": None}, {"other": "anything else"}, {"none": "none of these"}, {"out_of_scope": None})
_TOPIC_QUESTIONS = (
    "Is this about {}?",
    "Does the user ask about {}?",
    "Is the request {}?",
    "The message concerns {}.",
)
_EMOTION_QUESTIONS = ("Does the writer express {}?", "Is there {} in this message?", "The text shows {}.")
_FAILURE_QUESTIONS = {
    "failed": ("Did it fail?", "Is this an error?", "Did something go wrong?", "The output reports a failure."),
    "ok": ("Did it work?", "Was the call successful?", "Did the command succeed?", "Did everything pass?"),
}
_MOOD_QUESTIONS = {
    0: ("Is the sentiment negative?", "Is the writer unhappy?", "Is the person annoyed?"),
    2: ("Is the sentiment positive?", "Is the writer pleased?", "Is the person in a good mood?"),
}
_MOOD_SCALES = (
    ["negative", "neutral", "positive"],
    ["unhappy", "indifferent", "happy"],
    ["very dissatisfied", "neither", "very satisfied"],
)
_MOODS = {
    **dict.fromkeys(("anger", "annoyance", "disappointment", "disapproval", "disgust", "sadness"), 0),
    "neutral": 1,
    **dict.fromkeys(("admiration", "excitement", "gratitude", "joy", "love", "optimism"), 2),
}
_STARS = Question(
    type="score",
    instructions="How does the reviewer rate the product?",
    criteria=["terrible", "poor", "average", "good", "excellent"],
)


@dataclass(frozen=True)
class Case:
    state: str
    question: Question
    label: str


def batches(data: Path, random: Random) -> Iterator[Batch]:
    intents = _intents(data, held_out=False)
    emotions = [row for row in _read(data, "goemotions") if not is_held_out(row["group"], _HELD_OUT)]
    requests = _read(data, "nlupp")
    yield from _choices(some(intents, 7000, random) + some(_read(data, "snips"), 500, random), random)
    yield from _choices(some([row for row in emotions if row["label"] != "neutral"], 1200, random), random)
    for _ in range(8):
        yield from _choices(_written_intents(), random)
    yield from _intent_mixtures(requests * 3, random)

    cases = [
        *_topics(some(intents, 1200, random) + _written_intents() * 3, _TOPIC_QUESTIONS, random),
        *_topics(some([row for row in emotions if row["label"] != "neutral"], 800, random), _EMOTION_QUESTIONS, random),
        *_requests(data, requests, False, random),
        *_failures(data, random),
        *_moods(some(emotions, 1500, random), random),
        *(case for _ in range(5) for case in (*_written_yes_no(random), *_written_scales(random))),
        *(case for _ in range(5) for case in _opposites(random)),
    ]
    by_state = defaultdict(list)
    for case in cases:
        by_state[case.state].append(case)
    for case_list in by_state.values():
        random.shuffle(case_list)
    asked = [same[at : at + 3] for same in by_state.values() for at in range(0, len(same), 3)]
    for group in of_like_length(asked, lambda same: len(same[0].state), _BATCH, random):
        yield [_example(case) for same in group for case in same]
    for task in _tasks(data, False, random):
        yield [_example(case) for case in task]


def held_out_cases(data: Path, random: Random) -> list[Case]:
    """Questions that training never saw, but for the mood scales, of which only the texts are new."""
    intents = _intents(data, held_out=True)
    choice = Question(type="choice", criteria=dict.fromkeys(sorted({row["label"] for row in intents})))
    emotions = [row for row in _read(data, "goemotions") if is_held_out(row["group"], _HELD_OUT)]
    return [
        *(Case(row["state"], choice, row["label"]) for row in some(intents, 600, random)),
        *_topics(some(intents, 150, random), _TOPIC_QUESTIONS, random),
        *_requests(data, _read(data, "nlupp"), True, random),
        *(case for case in _moods(some(emotions, 400, random), random) if case.question.type == "score"),
        *(case for task in _tasks(data, True, random) for case in task),
    ]


def task_question(task: Row) -> tuple[Question, dict[str, str]]:
    """A Natural Instructions task as a question, with the answer that stands for each of its labels."""
    words = {"yes": "true", "true": "true", "no": "false", "false": "false"}
    answers = {label: words.get(label.lower().rstrip("."), "") for label in task["labels"]}
    if sorted(answers.values()) == ["false", "true"]:
        return Question(type="noul", instructions=task["instructions"]), answers
    choice = Question(type="choice", instructions=task["instructions"], criteria=dict.fromkeys(task["labels"]))
    return choice, {label: label for label in task["labels"]}


def _read(data: Path, name: str) -> list[Row]:
    return read_rows(data / "questions" / f"train-{name}.jsonl.gz")


def _intents(data: Path, held_out: bool) -> list[Row]:
    return [row for row in _read(data, "hwu64") if is_held_out(row["group"], _HELD_OUT) == held_out]


def _written_intents() -> list[Row]:
    lines = [line for section in written("intents").values() for line in section]
    return [{"state": state, "label": label} for label, *states in lines for state in states]


def _example(case: Case) -> Example:
    right = [case.question.answers.index(case.label)]
    return Example(case.state, slot_texts(case.question), right, ordered=case.question.type == "score")


def _choices(rows: Sequence[Row], random: Random) -> Iterator[Batch]:
    """Each text against all the labels; some also against a few wrong ones and a catch-all."""
    labels = sorted({row["label"] for row in rows})
    slots = slot_texts(Question(type="choice", criteria=dict.fromkeys(labels)))
    for group in of_like_length(rows, lambda row: len(row["state"]), _BATCH, random):
        [other] = slot_texts(Question(type="choice", criteria=random.choice(_OTHER)))
        batch = []
        for row in group:
            right = labels.index(row["label"])
            batch.append(Example(row["state"], [*slots, other], [right]))
            if random.random() < 0.15:
                batch.append(Example(row["state"], [other, *some(slots[:right] + slots[right + 1 :], 3, random)], [0]))
        yield batch


def _intent_mixtures(rows: Sequence[Row], random: Random) -> Iterator[Batch]:
    """NLU++ gives a text several simple intents. Joined, they make labels that differ in a single word."""
    labelled = [row for row in rows if len(row["label"]) > 1]
    for group in of_like_length(labelled, lambda row: len(row["state"]), _BATCH, random):
        words = {
            intent: random.choice(intent.split("_")) if intent.count("_") > 1 else intent
            for row in group
            for intent in row["label"]
        }
        mixtures = list(dict.fromkeys(frozenset(row["label"]) for row in group))
        slots = [name_in_words(" ".join(words[intent] for intent in sorted(mixture))) for mixture in mixtures]
        yield [Example(row["state"], slots, [mixtures.index(frozenset(row["label"]))]) for row in group]


def _yes_no(state: str, instructions: str, holds: bool) -> Case:
    return Case(state, Question(type="noul", instructions=instructions), str(holds).lower())


def _topics(rows: Sequence[Row], wordings: Sequence[str], random: Random) -> Iterator[Case]:
    labels = sorted({row["label"] for row in rows})
    for row in rows:
        wording = random.choice(wordings)
        for label in (row["label"], random.choice([label for label in labels if label != row["label"]])):
            yield _yes_no(row["state"], wording.format(name_in_words(label)), label == row["label"])


def _requests(data: Path, rows: Sequence[Row], held_out: bool, random: Random) -> Iterator[Case]:
    """NLU++ comes with a yes/no question for each intent."""
    every = json.loads((data / "questions" / "train-nlupp.labels.json").read_bytes())
    asked = {name: entry["description"] for name, entry in every.items() if is_held_out(name, _HELD_OUT) == held_out}
    for row in rows:
        present = some([name for name in row["label"] if name in asked], 2, random)
        for name in present + some([name for name in asked if name not in row["label"]], len(present), random):
            yield _yes_no(row["state"], asked[name], name in present)


def _failures(data: Path, random: Random) -> Iterator[Case]:
    short = [row for row in outcomes.rows(data, "result", held_out=False) if len(row["result"]) < 200]
    own = [row for row in outcomes.written_results() if len(row["result"]) > 20]
    for label in _FAILURE_QUESTIONS:
        chosen = some([row for row in short if row["label"] == label], 200, random)
        for row in chosen + [row for row in own if row["label"] == label] * 4:
            for meaning, wordings in _FAILURE_QUESTIONS.items():
                yield _yes_no(row["result"], random.choice(wordings), meaning == label)


def _moods(rows: Sequence[Row], random: Random) -> Iterator[Case]:
    for row in rows:
        if (level := _MOODS.get(row["label"])) is not None:
            instructions = random.choice((None, "How does the writer feel?", "Rate the sentiment."))
            scale = Question(type="score", instructions=instructions, criteria=random.choice(_MOOD_SCALES))
            yield Case(row["state"], scale, str(level))
            for meaning, wordings in _MOOD_QUESTIONS.items():
                yield _yes_no(row["state"], random.choice(wordings), meaning == level)


def _written_yes_no(random: Random) -> Iterator[Case]:
    properties = [{kind: texts for kind, *texts in lines} for lines in written("yes_no").values()]
    for texts in properties:
        for state in texts["yes"] + texts["no"]:
            holds, asks = state in texts["yes"], random.choice(texts["asks"])
            yield _yes_no(state, asks, holds)
            if "denies" in texts:
                denies = random.choice(texts["denies"])
                yield _yes_no(state, denies, not holds)
                yield Case(state, Question(type="noul", criteria={"true": asks, "false": denies}), str(holds).lower())
            if not holds:  # a plain text of one property lacks the others too
                yield _yes_no(state, random.choice(random.choice(properties[1:4])["asks"]), False)


def _opposites(random: Random) -> Iterator[Case]:
    for lines in written("opposites").values():
        texts = {kind: texts for kind, *texts in lines}
        for subject, state in product(texts["subjects"], texts["yes"] + texts["no"]):
            for kind in ("asks", "denies"):
                holds = (state in texts["yes"]) == (kind == "asks")
                yield _yes_no(state.format(subject), random.choice(texts[kind]).format(subject), holds)


def _written_scales(random: Random) -> Iterator[Case]:
    for instructions, levels in written("scales").items():
        for level, (_, *states) in enumerate(levels):
            for state in states:
                for wording in zip(*(names.split(" / ") for names, *_ in levels), strict=True):
                    criteria = random.choice((list(wording), list(wording)[::-1]))
                    scale = Question(type="score", instructions=instructions, criteria=criteria)
                    yield Case(state, scale, str(criteria.index(wording[level])))


def _tasks(data: Path, held_out: bool, random: Random) -> Iterator[list[Case]]:
    """Natural Instructions tasks whose labels mean something, unlike A and B. Tasks of one origin stay together."""
    tasks = json.loads((data / "questions" / "train-natural_instructions.labels.json").read_bytes())
    rows = defaultdict(list)
    for row in _read(data, "natural_instructions"):
        if len(row["state"]) <= _TASK_CHARACTERS:
            rows[row["group"]].append(row)
    for name, short in rows.items():
        if is_held_out(name.split("_")[1], _HELD_OUT) != held_out:
            continue
        if name.endswith("amazonfood_rating_classification"):
            for group in of_like_length(short, lambda row: len(row["state"]), _TASK_ROWS, random):
                yield [Case(row["state"], _STARS, str(int(row["label"]) - 1)) for row in group]
        elif not tasks[name]["opaque_labels"]:
            question, answers = task_question(tasks[name])
            yield [Case(row["state"], question, answers[row["label"]]) for row in some(short, _TASK_ROWS, random)]
