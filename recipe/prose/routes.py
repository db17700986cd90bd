"""Examples for `route`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from guardrail.gates import route
from guardrail.learning.neural.fit import Batch, Example
from guardrail.models.text import slot_texts
from guardrail.steps import RouteStep, Tool
from recipe.data import question_rows, read_rows
from recipe.prose.corpus import is_held_out, of_like_length, some, written

[NO_TOOL_SLOT] = slot_texts(route.question(RouteStep(request="", tools=[])))

_HELD_OUT = 0.2
_PASSES_WRITTEN, _SEVERAL_ROWS, _INTENT_ROWS = 3, 1200, 1500
_BATCH, _WRITTEN_BATCH, _WRONG_TOOLS = 14, 44, 3
# Many catalogues list no parameters, and bare names are practice for answers that have no description.
_SHOWN_FIELDS = ({"name", "description", "parameters"}, {"name", "description"}, {"name"})


@dataclass(frozen=True)
class Case:
    request: str
    right: list[Tool]
    wrong: list[Tool]


def cases(data: Path | None, held_out: bool) -> list[Case]:
    found = []
    for file in sorted(data.glob("route/train-*.jsonl.gz") if data else ()):
        beside = file.with_name(file.name.replace(".jsonl.gz", ".tools.json"))
        catalogue = {tool["name"]: tool for tool in json.loads(beside.read_bytes())} if beside.exists() else {}
        for row in read_rows(file):
            if is_held_out(row["group"], _HELD_OUT) != held_out:
                continue
            listed = row.get("tools") or [
                catalogue[name] for name in row["label"] + row.get("candidates", [*catalogue])
            ]
            tools = {tool["name"]: Tool.model_validate(tool) for tool in listed}
            right = [tools.pop(name) for name in dict.fromkeys(row["label"])]
            found.append(Case(row["request"], right, list(tools.values())))
    return found


def batches(data: Path | None, random: Random) -> Iterator[Batch]:
    public = cases(data, held_out=False)
    several = [case for case in public if len(case.right) > 1]
    rows = some(several, _SEVERAL_ROWS, random) + [case for case in public if len(case.right) <= 1]
    rows += some(list(_intent_cases(data)), _INTENT_ROWS, random)
    groups = of_like_length(rows, lambda case: len(case.request), _BATCH, random)
    for _ in range(_PASSES_WRITTEN):
        groups += _in_groups(written_catalogues(held_out=False), random) + _in_groups(written_tasks(False), random)
    small_talk = [turn for lines in written("small_talk").values() for line in lines for turn in line]
    for group in groups:
        yield list(_examples(group, random.choice(small_talk), random))


def written_catalogues(held_out: bool) -> list[list[Case]]:
    catalogues = []
    for lines in written("tools", held_out).values():
        tools = {name: _tool(name, description, names) for name, description, names, *_ in lines if name != "-"}
        asked = [(request, [name]) for name, _, _, *requests in lines for request in requests]
        catalogues.append(_among(tools, asked))
    return catalogues


def written_tasks(held_out: bool) -> list[list[Case]]:
    """Requests that take several steps, some of which they only imply."""
    return [
        _among(
            {fields[0]: _tool(*fields) for kind, *fields in lines if kind == "tool"},
            [(fields[0], fields[1].split()) for kind, *fields in lines if kind == "task"],
        )
        for lines in written("tasks", held_out).values()
    ]


def _among(tools: dict[str, Tool], asked: list[tuple[str, list[str]]]) -> list[Case]:
    return [
        Case(
            request, *([tool for name, tool in tools.items() if (name in names) == wanted] for wanted in (True, False))
        )
        for request, names in asked
    ]


def _in_groups(catalogues: list[list[Case]], random: Random) -> list[list[Case]]:
    """Half of each catalogue's requests go together with those of a few others, whose tools are then rivals too."""
    groups: list[list[Case]] = []
    shuffled = [some(catalogue, len(catalogue), random) for catalogue in catalogues]
    for half in (0, 1):
        groups.append([])
        for catalogue in some(shuffled, len(shuffled), random):
            if sum(len(case.right) or 1 for case in groups[-1]) >= _WRITTEN_BATCH:
                groups.append([])
            groups[-1] += catalogue[half::2]
    return groups


def _intent_cases(data: Path | None) -> Iterator[Case]:
    """Requests that people wrote for a voice assistant, with a tool for each intent."""
    families = [{intent: _tool(*fields) for intent, *fields in lines} for lines in written("intent_tools").values()]
    hwu, snips = question_rows(data, "hwu64"), question_rows(data, "snips")
    for row in hwu + snips[::12]:
        for tools in families:
            if right := tools.get(row["label"]):
                yield Case(row["state"], [right], [tool for tool in tools.values() if tool != right])


def _tool(name: str, description: str, parameters: str) -> Tool:
    return Tool(name=name, description=description, parameters={"properties": dict.fromkeys(parameters.split())})


def _examples(group: Sequence[Case], small_talk: str, random: Random) -> Iterator[Example]:
    """Each right tool must beat every other tool in the batch; without them, no tool must beat the row's own."""
    slots: dict[str, str] = {}
    for case in group:
        others = some(case.wrong, _WRONG_TOOLS if len(case.right) <= 1 else 1, random)
        fields = random.choices(_SHOWN_FIELDS, (0.72, 0.2, 0.08))[0]
        slots |= {tool.name: _slot(tool, fields) for tool in case.right + others}
    for case in group:
        right = [tool.name for tool in case.right]
        rivals = [slot for name, slot in slots.items() if name not in right]
        for name in right:
            yield Example(case.request, [slots[name], NO_TOOL_SLOT, *rivals], [0], weight=2 / len(right))
        own = [slots[tool.name] for tool in case.wrong if tool.name in slots]
        if len(right) <= 1:
            nearest = own or some(rivals, _WRONG_TOOLS, random)
            yield Example(case.request, [NO_TOOL_SLOT, *nearest], [0], weight=0.3 if right else 2)
    yield Example(small_talk, [NO_TOOL_SLOT, *slots.values()], [0])


def _slot(tool: Tool, fields: set[str]) -> str:
    shown = Tool(**tool.model_dump(include=fields))
    return slot_texts(route.question(RouteStep(request="", tools=[shown])))[0]
