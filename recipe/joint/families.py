"""Families of questions: each is one question in several wordings, with texts and their answers.

In `examples/joint/*.jsonl`, a line is a family. In `examples/joint/sets-*.txt`, a section holds:

    texts | a text | @source:label:most       one class of texts; `@` takes rows of the public data
    noul | 01- | a wording | another          a family; the mask gives each class's answer, or `-` to leave it out
    choice | 001 | wording / wording | name / name: description | ...      likewise `score`, with its levels
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from guardrail._util.text import as_text
from guardrail.questions import Question
from recipe.data import question_rows, request_questions
from recipe.prose.corpus import EXAMPLES, WRITTEN_HELD_OUT, is_held_out, written

_MOST_PER_SOURCE = 500
_HELD_OUT_SETS = (
    *("food reviews", "lines of poems", "hope speech", "advice", "how-to topics", "second-hand goods"),
    *("assistant requests", "speaker in a booking", "posts to companies", "company reports", "headlines"),
)


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    source: str  # `public` where people labelled the texts
    held_out: bool
    questions: list[Question]  # their answers are in the same order
    opposites: Sequence[Question] = ()  # yes/no questions that have the other answer
    states: list[tuple[str, int]]  # each with the place of its answer
    repeats: float = 6  # the weight of each state, when cases are drawn


def families(data: Path | None) -> list[Family]:
    return [*_sets(data), *_listed(), *_properties(), *_choices(), *_intents(data), *_requests(data)]


def yes_no(wording: str) -> Question:
    return Question(type="noul", instructions=wording)


def _each_yes_no(wordings: Sequence[str]) -> list[Question]:
    return list(map(yes_no, wordings))


def _written(name: str, **fields: Any) -> Family:
    return Family(name=name, source="written", held_out=is_held_out(name, WRITTEN_HELD_OUT), **fields)


def _sets(data: Path | None) -> Iterator[Family]:
    public = defaultdict(list)
    for name in ("goemotions", "hwu64", "snips", "natural_instructions"):
        for row in question_rows(data, name):
            source = row["group"].partition("_")[0] if name == "natural_instructions" else name
            public[f"@{source}:{row['label']}"].append(row["state"])
            public[f"@{source}"].append(row["state"].partition("\n(A)")[0])  # an exam question, without its options

    def texts(field: str) -> list[str]:
        if not field.startswith("@"):
            return [field]
        parts = field.split(":")
        return dict(public)[":".join(parts[:2])][: int(parts[2]) if parts[2:] else _MOST_PER_SOURCE]

    for name, lines in written("sets", folder="joint").items():
        pools = [fields for kind, *fields in lines if kind == "texts"]
        if not data and any(field.startswith("@") for fields in pools for field in fields):
            continue
        classes = [[text for field in fields for text in texts(field)] for fields in pools]
        source = "written" if classes[0][0] == pools[0][0] else "public"
        for kind, mask, *fields in (line for line in lines if line[0] != "texts"):
            states = [(t, int(at, 16)) for at, pool in zip(mask, classes, strict=True) if at != "-" for t in pool]
            questions = _each_yes_no(fields) if kind == "noul" else list(_worded(kind, fields))
            yield Family(name=name, source=source, held_out=name in _HELD_OUT_SETS, questions=questions, states=states)


def _worded(kind: str, fields: list[str]) -> Iterator[Question]:
    wordings, *answers = ([part.strip() for part in f"{field} ".split(" / ")] for field in fields)
    for wording, names in product(wordings, list(zip(*answers, strict=False))):
        criteria = list(names) if kind == "score" else dict(name.partition(": ")[::2] for name in names)
        yield Question.model_validate({"type": kind, "instructions": wording, "criteria": criteria})


def _listed() -> Iterator[Family]:
    for file in sorted((EXAMPLES / "joint").glob("*.jsonl")):
        for row in map(json.loads, file.read_text(encoding="utf-8").splitlines()):
            kind, criteria = row["type"], row.get("criteria")
            questions = [Question(type=kind, instructions=each, criteria=criteria) for each in row["phrasings"]]
            states = [(as_text(text), questions[0].answers.index(str(answer))) for text, answer in row["states"]]
            opposites = _each_yes_no(row.get("negated", [])) if kind == "noul" else []
            yield _written(row["phrasings"][0], questions=questions, opposites=opposites, states=states)


def _properties() -> Iterator[Family]:
    for name, lines in (written("yes_no") | written("opposites")).items():
        texts = {kind: texts for kind, *texts in lines}
        for subject in texts.get("subjects", ["{}"]):
            asks, denies, no, yes = (
                [text.replace("{}", subject) for text in texts.get(kind, [])]
                for kind in ("asks", "denies", "no", "yes")
            )
            states = [(text, answer) for answer, pool in enumerate((no, yes)) for text in pool]
            repeats = 2 if "subjects" in texts else 6
            yield _written(
                name, questions=_each_yes_no(asks), opposites=_each_yes_no(denies), states=states, repeats=repeats
            )


def _choices() -> Iterator[Family]:
    for name, lines in written("choices").items():
        question = Question(type="choice", instructions=name, criteria={label: text for label, text, *_ in lines})
        states = [(text, at) for at, line in enumerate(lines) for text in line[2:]]
        yield _written(name, questions=[question], states=states)
    for name, lines in written("scales").items():
        questions = list(_worded("score", [name, *(line[0] for line in lines)]))
        yield _written(name, questions=questions, states=[(t, at) for at, line in enumerate(lines) for t in line[1:]])


def _intents(data: Path | None) -> Iterator[Family]:
    def among(labelled: dict[str, list[str]]) -> dict[str, Any]:
        wordings = (None, "What does the user want?", "Which intent is this?", "What is the message about?")
        questions = [Question(type="choice", instructions=each, criteria=dict.fromkeys(labelled)) for each in wordings]
        return {"questions": questions, "states": [(t, at) for at, pool in enumerate(labelled.values()) for t in pool]}

    for name, lines in written("intents").items():
        yield _written(name, repeats=3, **among({label: texts for label, *texts in lines}))
    scenarios: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in question_rows(data, "hwu64"):
        scenarios[row["group"]][row["label"]].append(row["state"])
    for name, labelled in scenarios.items():
        if len(labelled) > 1:
            yield Family(name=name, source="public", held_out=is_held_out(name, 0.2), repeats=1, **among(labelled))


def _requests(data: Path | None) -> Iterator[Family]:
    rows = question_rows(data, "nlupp")
    for name, wording in request_questions(data).items():
        states = [(row["state"], int(name in row["label"])) for row in rows]
        if (found := sum(answer for _, answer in states)) >= 5:
            yield Family(
                name=name,
                source="public",
                held_out=is_held_out(name, 0.2),
                questions=_each_yes_no([wording]),
                states=states,
                repeats=5 * found / len(states),
            )
