"""Examples for `route`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from guardrail.models.text import slot_texts
from guardrail.prose import route
from guardrail.steps import RouteStep, Tool
from guardrail.training.fit import Batch, Example
from recipe.data import read_rows
from recipe.prose.corpus import is_held_out, of_like_length, some, written

[NO_TOOL_SLOT] = slot_texts(route.question(RouteStep(request="", tools=[])))

_HELD_OUT = 0.2
_PASSES_SINGLE, _PASSES_WRITTEN, _INTENT_ROWS = 3, 6, 2400
_BATCH, _WRONG_TOOLS = 14, 3
# Many catalogues list no parameters, and bare names are practice for answers that have no description.
_SHOWN_FIELDS = ({"name", "description", "parameters"}, {"name", "description"}, {"name"})


@dataclass(frozen=True)
class Case:
    request: str
    right: list[Tool]
    wrong: list[Tool]


def cases(data: Path, held_out: bool) -> list[Case]:
    found = []
    for file in sorted(data.glob("route/train-*.jsonl.gz")):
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


def batches(data: Path, random: Random) -> Iterator[Batch]:
    public = cases(data, held_out=False)
    several = [case for case in public if len(case.right) > 1]
    single = [case for case in public if len(case.right) <= 1]
    rows = several + single * _PASSES_SINGLE + list(_written_cases()) * _PASSES_WRITTEN
    rows += some(list(_intent_cases(data)), _INTENT_ROWS, random)
    small_talk = [turn for lines in written("small_talk").values() for line in lines for turn in line]
    for group in of_like_length(rows, lambda case: len(case.request), _BATCH, random):
        yield list(_examples(group, random.choice(small_talk), random))


def _written_cases() -> Iterator[Case]:
    for lines in written("tools").values():
        tools = {name: _tool(name, description, names) for name, description, names, *_ in lines if name != "-"}
        for name, _, _, *requests in lines:
            right, wrong = (
                [tool for tool in tools.values() if (tool.name == name) == wanted] for wanted in (True, False)
            )
            yield from (Case(request, right, wrong) for request in requests)


def _intent_cases(data: Path) -> Iterator[Case]:
    """Requests that people wrote for a voice assistant, with a tool for each intent."""
    families = [{intent: _tool(*fields) for intent, *fields in lines} for lines in written("intent_tools").values()]
    hwu, snips = (read_rows(data / "questions" / f"train-{name}.jsonl.gz") for name in ("hwu64", "snips"))
    for row in hwu + snips[::12]:
        for tools in families:
            if right := tools.get(row["label"]):
                yield Case(row["state"], [right], [tool for tool in tools.values() if tool != right])


def _tool(name: str, description: str, parameters: str) -> Tool:
    return Tool(name=name, description=description, parameters={"properties": dict.fromkeys(parameters.split())})


def _examples(group: Sequence[Case], small_talk: str, random: Random) -> Iterator[Example]:
    """Each right tool must beat every other tool in the batch; without them, no tool must beat the row's own."""
    wrong = [some(case.wrong, _WRONG_TOOLS if len(case.right) <= 1 else 1, random) for case in group]
    slots: dict[str, str] = {}
    for case, others in zip(group, wrong, strict=True):
        fields = random.choices(_SHOWN_FIELDS, (0.65, 0.23, 0.12))[0]
        slots |= {tool.name: _slot(tool, fields) for tool in case.right + others}
    for case, others in zip(group, wrong, strict=True):
        right = [tool.name for tool in case.right]
        rivals = [slot for name, slot in slots.items() if name not in right]
        for name in right:
            yield Example(case.request, [slots[name], NO_TOOL_SLOT, *rivals], [0], weight=2 / len(right))
        nearest = [slots[tool.name] for tool in others] or some(rivals, _WRONG_TOOLS, random)
        yield Example(case.request, [NO_TOOL_SLOT, *nearest], [0], weight=0.6 if right else 2)
    yield Example(small_talk, [NO_TOOL_SLOT, *slots.values()], [0])


def _slot(tool: Tool, fields: set[str]) -> str:
    shown = Tool(**tool.model_dump(include=fields))
    return slot_texts(route.question(RouteStep(request="", tools=[shown])))[0]
