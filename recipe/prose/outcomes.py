"""Examples for `result` and `done`. Long rows are trained one window at a time."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import numpy as np

from guardrail.gates import done, result
from guardrail.learning.neural.fit import Batch, Example
from guardrail.models.ngrams import PROSE_BUCKETS, PROSE_CHARACTERS, prose_features, prose_table_name
from guardrail.models.text import slot_texts
from guardrail.questions import Question
from guardrail.steps import DoneStep, ResultStep
from recipe.data import Row, public_rows, question_rows
from recipe.ngrams import fit_ngrams
from recipe.prose import routes
from recipe.prose.corpus import is_held_out, of_like_length, some, written

Windows = Callable[[str], list[str]]

_HELD_OUT = {"result": 0.2, "done": 0.33}  # a bound of 1.5% needs 315 good stops to afford one error
_WRITTEN = {"source": "written", "labelled_by": "model"}
_PASSES, _BATCH = 3, 20
_READERS = ("cat", "tail -n 50", "head -100", "grep -i -A3 error")
ALARM = re.compile(r"error|fail|fatal|panic|exception|denied|invalid|cannot|not found|no such|undefined", re.I)


def rows(data: Path | None, gate: str, held_out: bool) -> list[Row]:
    """The public rows of a gate. Without them, the written examples stand in."""
    every = public_rows(data, f"{gate}/train") if data else _stand_ins(gate)
    return [row for row in every if is_held_out(row["group"], _HELD_OUT[gate]) == held_out]


def _stand_ins(gate: str) -> list[Row]:
    stops = ({"gate": "done", "task": "", "message": text, "label": label} for text, label in _written_stops())
    return [
        {"gate": gate, "arguments": {}, **row, "group": row.get("message", row.get("result")), **_WRITTEN}
        for row in (written_results() if gate == "result" else stops)
    ]


def taught_results(data: Path | None) -> list[Row]:
    """The written results that are trained on beside `rows`. As stand-ins they are among those already."""
    return list(written_results()) if data else []


def _taught_stops(data: Path | None) -> list[tuple[str, str]]:
    return _written_stops() if data else []


def batches(data: Path | None, windows: Windows, random: Random) -> Iterator[Batch]:
    results, stops = (rows(data, gate, held_out=False) for gate in ("result", "done"))
    for _ in range(_PASSES):
        calls = results + list(from_other_tools(data, results, random))
        for examples in (
            _result_examples(calls, taught_results(data), windows, random),
            _done_examples(stops, _taught_stops(data), windows, random),
        ):
            yield from of_like_length(list(examples), lambda example: len(example.state), _BATCH, random)


def write_ngrams(data: Path | None, folder: Path) -> None:
    random = Random(0)
    calls = [{**row, "exit_code": likely_exit_code(row, random)} for row in rows(data, "result", held_out=False)]
    results = [(result.render(ResultStep.model_validate(row)), row["label"]) for row in calls + taught_results(data)]
    results = [  # a failure further on does not show in the start, which is all that the table reads
        (text, label)
        for text, label in results
        if label == "ok" or len(text) <= PROSE_CHARACTERS or ALARM.search(text[:PROSE_CHARACTERS])
    ]
    stops = [(row["message"], row["label"]) for row in rows(data, "done", held_out=False)] + _taught_stops(data)
    endings = [(done.render(DoneStep(task="", message=message)), label) for message, label in stops]
    for question, labelled in ((result.QUESTION, results), (done.QUESTION, endings)):
        examples = [_example(text, question, label) for text, label in labelled]
        np.save(folder / prose_table_name(question), fit_ngrams(examples, prose_features, PROSE_BUCKETS))


def _written_stops() -> list[tuple[str, str]]:
    return [(message, label) for label, lines in written("stops").items() for [message] in lines]


def from_other_tools(data: Path | None, public: list[Row], random: Random) -> Iterator[Row]:
    """The public rows come from few tools and hold little prose. These vary the tool, and read failures from logs."""
    tools = [tool.name for case in routes.cases(data, held_out=False) for tool in case.right] or ["tool"]
    passages = [row["state"] for row in question_rows(data, "natural_instructions")]
    replies = [row for row in public + taught_results(data) if "command" not in row.get("arguments", {})]
    short = [row for row in replies if len(row["result"]) < 300]
    outputs = [(row["result"], row["label"]) for row in some(short, 200, random)]
    outputs += [(passage[:400], "ok") for passage in some(passages, 100, random)]
    for output, label in outputs:
        wrapped = random.choice((output, json.dumps([{"type": "text", "text": output}])))
        yield {"tool": random.choice(tools), "arguments": {}, "result": wrapped, "label": label}
    builds = [row for row in public if row["source"] == "claudecode" and row["label"] == "failed"]
    for row in some([row for row in builds if len(row["result"]) > 400], 20, random):
        yield read_from_a_log(row["result"][:500], random)


def read_from_a_log(failure: str, random: Random) -> Row:
    command = f"{random.choice(_READERS)} {random.choice(('build', 'logs/ci', '/var/log/app'))}.log"
    return {"tool": "bash", "arguments": {"command": command}, "result": failure, "label": "ok"}


def written_results() -> Iterator[Row]:
    for label, lines in written("results").items():
        for call, code, output in lines:
            shell = {"tool": "bash", "arguments": {"command": call[2:]}} if call.startswith("$") else {"tool": call}
            yield {**shell, "result": output, "exit_code": int(code) if code else None, "label": label}


def _result_examples(public: list[Row], own: list[Row], windows: Windows, random: Random) -> Iterator[Example]:
    plentiful = ("intercode_bash", "recorded")
    chosen = [
        row for row in public if (row.get("source"), row.get("labelled_by")) != plentiful or random.random() < 0.35
    ]
    steps = [{**row, "exit_code": likely_exit_code(row, random)} for row in chosen]
    for row in own:
        steps.append(row)
        if (row["exit_code"] == 0 and len(row["result"]) > 20) or (row["exit_code"] and ALARM.search(row["result"])):
            steps.append({**row, "exit_code": None})
    steps += [row for row in steps if row.get("labelled_by") == "model"]  # the hard ones count twice
    for row in steps:
        texts = windows(result.render(ResultStep.model_validate(row)))
        alarms = [len(ALARM.findall(text.partition("→")[2] or text)) for text in texts]
        if row["label"] == "failed":  # only some windows show the failure
            shown = [texts[alarms.index(max(alarms))]]
        else:
            shown = list(dict.fromkeys(random.choices(texts, [1 + 2 * count for count in alarms], k=2)))
        yield from (_example(text, result.QUESTION, row["label"]) for text in shown)


def likely_exit_code(row: Row, random: Random) -> int | None:
    """The public rows have none, so some commands get the one that their label implies."""
    if "command" not in row["arguments"] or random.random() < 0.6:
        return None
    return 2 if row["label"] == "failed" and row["labelled_by"] == "recorded" else 0


def _done_examples(
    public: list[Row], own: list[tuple[str, str]], windows: Windows, random: Random
) -> Iterator[Example]:
    """Some messages get the opening of another kind of message, which teaches that the ending decides."""
    stops = [
        (row["message"], row["label"]) for row in public if row["labelled_by"] != "position" or random.random() < 0.4
    ]
    stops += own
    reports, plans = (
        [done.sentences(text) for text, label in stops if label == kind] for kind in ("done", "unfinished")
    )
    for message, label in some(stops, len(stops) // 3, random):
        opening = random.choice(reports)[:3] if label == "unfinished" else random.choice(plans)[-2:]
        parts = done.sentences(message)
        if label == "unfinished":
            stops.append(("\n".join(opening + parts[-2:]), label))
        elif len(message) < 500:
            stops.append(("\n".join(opening + parts), label))
    for message, label in stops:
        first, *rest = windows(done.render(DoneStep(task="", message=message)))
        yield _example(first, done.QUESTION, label)
        if rest and random.random() < 0.25:
            yield _example(random.choice(rest), done.QUESTION, label, weight=0.5)


def _example(text: str, question: Question, label: str, weight: float = 1.0) -> Example:
    return Example(text, slot_texts(question), [question.answers.index(label)], weight=weight, anchored=False)
