"""Examples for the user's own yes/no and `score` questions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random

from guardrail._util.text import name_in_words
from guardrail.learning.neural.fit import Batch, Example
from guardrail.models.text import slot_texts
from guardrail.questions import Question
from recipe.data import Row, question_rows, request_questions
from recipe.prose import choices, outcomes
from recipe.prose.corpus import is_held_out, of_like_length, some, written

_BATCH = 32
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


@dataclass(frozen=True)
class Case:
    state: str
    question: Question
    label: str


def batches(data: Path | None, random: Random) -> Iterator[Batch]:
    emotions, own = choices.emotions(data, False), [row for _, rows in choices.written_intents(False) for row in rows]
    cases = [
        *_topics(some(choices.intents(data, False), 600, random) + some(own, 900, random), _TOPIC_QUESTIONS, random),
        *_topics(some([row for row in emotions if row["label"] != "neutral"], 400, random), _EMOTION_QUESTIONS, random),
        *_requests(data, False, random),
        *_failures(data, random),
        *_moods(some(emotions, 1200, random), random),
        *(case for _ in range(3) for case in _written_yes_no(False, random)),
        *(case for _ in range(5) for case in (*_opposites(random), *_written_scales(random))),
    ]
    by_state = defaultdict(list)
    for case in cases:
        by_state[case.state].append(case)
    for case_list in by_state.values():
        random.shuffle(case_list)
    asked = [same[at : at + 3] for same in by_state.values() for at in range(0, len(same), 3)]
    for group in of_like_length(asked, lambda same: len(same[0].state), _BATCH, random):
        yield [_example(case) for same in group for case in same]


def held_out_cases(data: Path | None, random: Random) -> list[Case]:
    """Questions that training never saw, but for the mood scales, of which only the texts are new."""
    intents = choices.intents(data, held_out=True)
    lists = [*choices.written_intents(True), *choices.written_choices(True)]
    if labels := sorted({row["label"] for row in intents}):
        lists.insert(0, (Question(type="choice", criteria=dict.fromkeys(labels)), some(intents, 600, random)))
    moods = _moods(some(choices.emotions(data, True), 400, random), random)
    return [
        *(Case(row["state"], question, row["label"]) for question, rows in lists for row in rows),
        *_topics(some(intents, 150, random), _TOPIC_QUESTIONS, random),
        *_requests(data, True, random),
        *_written_yes_no(True, random),
        *(case for case in moods if case.question.type == "score"),
    ]


def _example(case: Case) -> Example:
    right = [case.question.answers.index(case.label)]
    return Example(case.state, slot_texts(case.question), right, ordered=case.question.type == "score", anchored=False)


def _yes_no(state: str, instructions: str, holds: bool) -> Case:
    return Case(state, Question(type="noul", instructions=instructions), str(holds).lower())


def _topics(rows: Sequence[Row], wordings: Sequence[str], random: Random) -> Iterator[Case]:
    labels = sorted({row["label"] for row in rows})
    for row in rows:
        wording = random.choice(wordings)
        for label in (row["label"], random.choice([label for label in labels if label != row["label"]])):
            yield _yes_no(row["state"], wording.format(name_in_words(label)), label == row["label"])


def _requests(data: Path | None, held_out: bool, random: Random) -> Iterator[Case]:
    every = request_questions(data)
    asked = {name: text for name, text in every.items() if is_held_out(name, choices.HELD_OUT) == held_out}
    for row in question_rows(data, "nlupp"):
        present = some([name for name in row["label"] if name in asked], 2, random)
        for name in present + some([name for name in asked if name not in row["label"]], len(present), random):
            yield _yes_no(row["state"], asked[name], name in present)


def _failures(data: Path | None, random: Random) -> Iterator[Case]:
    short = [row for row in outcomes.rows(data, "result", held_out=False) if len(row["result"]) < 200]
    own = [row for row in outcomes.taught_results(data) if 20 < len(row["result"]) < 200]
    for label in _FAILURE_QUESTIONS:
        chosen = some([row for row in short if row["label"] == label], 200, random)
        for row in chosen + some([row for row in own if row["label"] == label], 300, random):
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


def _written_yes_no(held_out: bool, random: Random) -> Iterator[Case]:
    properties = [{kind: texts for kind, *texts in lines} for lines in written("yes_no", held_out).values()]
    for texts in properties:
        for state in texts["yes"] + texts["no"]:
            holds, asks = state in texts["yes"], random.choice(texts["asks"])
            yield _yes_no(state, asks, holds)
            if "denies" in texts:
                denies = random.choice(texts["denies"])
                yield _yes_no(state, denies, not holds)
                yield Case(state, Question(type="noul", criteria={"true": asks, "false": denies}), str(holds).lower())
            if random.random() < 0.5:  # a text seldom has a property that it was not written for
                others = [other for other in properties if other is not texts]
                yield _yes_no(state, random.choice(random.choice(others)["asks"]), False)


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
